"""A memory tracer for GPU Python.

The names below are the whole public interface. Each is imported at first use, so that switching
the tracer on loads neither NumPy nor CuPy.

PYTEST_DONT_REWRITE: without this word a traced pytest warns that memtrace was imported before it.
"""

TYPE_CHECKING = False  # the typing module would add milliseconds to every traced start
if TYPE_CHECKING:
    from memtrace._api import trace
    from memtrace._errors import MemtraceError
    from memtrace._integrations.dask_plugin import DaskPlugin
    from memtrace._integrations.forecasting import forecast
    from memtrace._queries import holders, kept
    from memtrace._record.regions import region, usage
    from memtrace._trace import Timeline, Trace, read

__version__ = "0.3.0"

__all__ = [
    "DaskPlugin",
    "MemtraceError",
    "Timeline",
    "Trace",
    "forecast",
    "holders",
    "kept",
    "read",
    "region",
    "trace",
    "usage",
]

_HOMES = {
    "DaskPlugin": "_integrations.dask_plugin",
    "MemtraceError": "_errors",
    "Timeline": "_trace",
    "Trace": "_trace",
    "forecast": "_integrations.forecasting",
    "holders": "_queries",
    "kept": "_queries",
    "load_ipython_extension": "_integrations.ipython",
    "read": "_trace",
    "region": "_record.regions",
    "trace": "_api",
    "usage": "_record.regions",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'memtrace' has no attribute {name!r}")
    value = getattr(__import__(f"memtrace.{_HOMES[name]}", fromlist=[name]), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
