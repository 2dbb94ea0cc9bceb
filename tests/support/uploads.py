"""Each way to upload a table of pointers. The same arguments go to the stand-in and to the driver."""

UPLOADS = [
    "cuMemcpyAsync",
    "cuMemcpyWithAttributesAsync",
    "cuMemcpyBatchAsync",
    "cuMemcpyBatchAsync_v2",
    "cuMemcpy2D_v2",
    "cuMemcpy2DAsync_v2",
    "cuMemcpy3D_v2",
    "cuMemcpy3DPeerAsync",
    "cuMemcpy3DWithAttributesAsync",
    "cuMemcpy3DBatchAsync",
    "cuMemcpy3DBatchAsync_v2",
]
HOST, DEVICE, UNIFIED = 1, 2, 4
POINTER, IN_STREAM_ORDER = 1, 1


def upload(call, words, way, table, listed, skipped, stream):
    """Copies the address of `listed` into the table, as the last word of the last piece.

    The host has 2 layers of 3 rows of 4 words. The address of `skipped` is in each word that no
    copy takes: the first and last of a row, and the first row of a layer.
    """
    gap, empty = [skipped] * 4, [skipped, 0, 0, skipped]
    host = words(*gap, *empty, *empty, *gap, *empty, skipped, 0, listed, skipped)
    start, target = words(host)[0], words(table)[0]
    last_row = start + 21 * 8
    attributes = words(IN_STREAM_ORDER, 0, 0)
    batch = (words(target, target + 16), words(start + 5 * 8, last_row), words(16, 16), 2)
    batch += (attributes, words(0), 1)

    def flat(kind):
        ends = {HOST: (host, 0), UNIFIED: (0, host)}[kind]
        return words(8, 4, kind, *ends, 0, 32, 0, 0, max(kind, DEVICE), 0, table, 0, 16, 16, 2)

    source = (8, 1, 0, 0, HOST, host, 0, 0, 0, 32, 3)
    solid = words(*source, 0, 0, 0, 0, DEVICE, 0, table, 0, 0, 16, 2, 16, 2, 2)

    def operation(first, into, depth):
        ends = (POINTER, first, 32, 3, 0, POINTER, into, 0, 0, 0)
        return (*ends, 16, 2, depth, IN_STREAM_ORDER)

    whole = operation(start + 5 * 8, target, 2)
    operations = words(*operation(start + 5 * 8, target + 256, 1), *whole)
    arguments = {
        "cuMemcpyAsync": (table, last_row, 16, stream),
        "cuMemcpyWithAttributesAsync": (table, last_row, 16, attributes, stream),
        "cuMemcpyBatchAsync": (*batch, words(0), stream),
        "cuMemcpyBatchAsync_v2": (*batch, stream),
        "cuMemcpy2D_v2": (flat(HOST),),
        "cuMemcpy2DAsync_v2": (flat(UNIFIED), stream),
        "cuMemcpy3D_v2": (solid,),
        "cuMemcpy3DPeerAsync": (solid, stream),
        "cuMemcpy3DWithAttributesAsync": (words(*whole), 0, stream),
        "cuMemcpy3DBatchAsync": (2, operations, words(0), 0, stream),
        "cuMemcpy3DBatchAsync_v2": (2, operations, 0, stream),
    }
    call(way, *arguments[way])
