"""Regions around async generators."""

from lab import ON


def test_a_region_lasts_as_long_as_its_async_generator(lab):
    job = lab.write("""
        import asyncio, inspect, memtrace, numpy as np
        @(load := memtrace.region("load"))
        async def chunks():
            for size in 1000, 3000, 2000:
                await asyncio.sleep(0)
                yield np.empty(size, "u1")
        async def main():
            async for chunk in chunks():
                del chunk
                assert load.retained("Host") == 0
        asyncio.run(main())
        after = np.empty(9000, "u1")
        print(inspect.isasyncgenfunction(chunks), load.peak("Host"), load.retained("Host"))
    """)
    assert lab.python(job, env=ON).stdout == "True 3000 0\n"


def test_an_async_generator_behaves_as_without_its_region(lab):
    job = """
        import asyncio, memtrace
        {}
        async def echo():
            try:
                while True:
                    try:
                        print("got", (yield 1))
                    except KeyError:
                        yield "caught"
            finally:
                await asyncio.sleep(0.01)
                print("closed")
        async def main():
            global left
            talk, failing, left = echo(), echo(), echo()
            print(await anext(talk), await talk.asend(2), await talk.athrow(KeyError()))
            await talk.aclose()
            await anext(failing)
            try:
                await failing.athrow(OSError("own"))
            except OSError as error:
                print(error)
            async for _ in echo():
                break
            await asyncio.sleep(0.1)
            await anext(left)
        asyncio.run(main())
    """
    plain = lab.python(lab.write(job.format("")))
    traced = lab.python(lab.write(job.format('@memtrace.region("echo")')), env=ON)
    assert plain.stdout.count("closed") == 4
    assert (traced.stdout, traced.stderr) == (plain.stdout, "")
