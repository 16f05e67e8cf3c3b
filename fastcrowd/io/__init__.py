"""Files and frames as one table of answers.

`formats` opens the input as named columns. `layouts` or `platforms` selects the `Answers` from
them, and `normalize` gives their ids and labels a canonical form. `export` writes output files.
"""

from fastcrowd.io.answers import Answers
from fastcrowd.io.gold import read_gold
from fastcrowd.io.options import Options
from fastcrowd.io.reading import from_frame, from_wide, is_path, read

__all__ = ["Answers", "Options", "from_frame", "from_wide", "is_path", "read", "read_gold"]
