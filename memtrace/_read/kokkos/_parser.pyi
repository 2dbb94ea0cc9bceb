"""The C in native/, which parses the rows of both formats."""

LONGEST_LINE: int
MOST_SPACES: int

class Parser:
    """Goes through one file. The lists of names hold each at its number: spaces count from 0,
    labels and regions from 1."""

    lines: int  # passed so far
    rows: int
    strays: int  # frees of no block, which are left out
    fault: str | None  # why parse() stopped at a row; None if the line is no row
    spaces: list[str]
    labels: list[str]
    regions: list[str]

    def __init__(self, of_events: bool) -> None: ...
    def parse(self, block: bytes, offset: int, /) -> int:
        """Takes in rows and empty lines, in UTF-8. Returns the offset of the first other line."""

    def records(self, is_last: bool, /) -> bytearray:
        """Those that no earlier call gave, column by column."""

def words_of(line: str, /) -> list[str]:
    """The first five, split as a timeline's row would be."""

def kind_of(line: str, /) -> int:
    """The kind of event that the line has the shape of, or 0."""
