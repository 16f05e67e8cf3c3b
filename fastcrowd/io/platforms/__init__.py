"""Readers for the exports of labelling platforms and survey tools.

To add one, subclass `tasks.TaskPlatform` or `surveys.Survey`, and register it in `PLATFORMS`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, filterfalse

from fastcrowd.io.answers import Answers
from fastcrowd.io.formats.files import File
from fastcrowd.io.formats.source import Source, attach_path_to_errors
from fastcrowd.io.formats.table_reader import TableReader
from fastcrowd.io.names import format_names
from fastcrowd.io.options import Options
from fastcrowd.io.platforms import amazon, argilla, label_studio
from fastcrowd.io.platforms.appen import Appen
from fastcrowd.io.platforms.base import Export, Platform
from fastcrowd.io.platforms.doccano import Doccano
from fastcrowd.io.platforms.google_forms import GoogleForms
from fastcrowd.io.platforms.prodigy import Prodigy
from fastcrowd.io.platforms.qualtrics import Qualtrics
from fastcrowd.io.platforms.toloka import Toloka
from fastcrowd.io.platforms.zooniverse import Zooniverse

PLATFORMS: dict[str, tuple[type[Platform], ...]] = {
    "mturk": (amazon.MTurk,),
    "label-studio": (label_studio.FullJson, label_studio.StorageTarget, label_studio.FlatTable),
    "toloka": (Toloka,),
    "prodigy": (Prodigy,),
    "zooniverse": (Zooniverse,),
    "appen": (Appen,),
    "argilla": (argilla.NestedRecords, argilla.FlatRecords),
    "sagemaker": (amazon.SageMaker, amazon.SageMakerRequest),
    "qualtrics": (Qualtrics,),
    "google-forms": (GoogleForms,),
    "doccano": (Doccano,),
}


def select_answer_files(files: list[File]) -> list[File]:
    """Drop the files of a SageMaker job that only repeat or summarise its worker responses."""
    sources = (file for file in files if isinstance(file, Source))
    return [file for file in sources if amazon.RESPONSE_DIRECTORY in file.path.parts] or files


def detect_exports(readers: Sequence[TableReader], options: Options) -> Iterator[Platform]:
    """Yield a `Platform` for each export format among `readers`. The others are plain tables."""
    if options.is_wide or options.format == "long":
        return
    requested = PLATFORMS.get(options.format or "")
    original_names = {reader: reader.names for reader in readers}
    readers_by_class: dict[type[Platform], list[TableReader]] = defaultdict(list)
    for reader in readers:
        if match := _match_header(tuple(reader.names), requested):
            platform_class, canonical_names = match
            readers_by_class[platform_class].append(reader)
            reader.rename(canonical_names)
        elif requested:
            with attach_path_to_errors(reader.path):
                raise ValueError(
                    f"format={options.format!r} requires the fields "
                    f"{format_names(requested[0].required_fields)}, "
                    f"but found {format_names(reader.names)}"
                )
    for platform_class, group in readers_by_class.items():
        platform = platform_class(Export(group), options)
        with attach_path_to_errors(platform.export.path):
            is_export = requested or platform.matches_content()
        if is_export:
            yield platform
        else:
            for reader in group:
                reader.rename(original_names[reader])


@lru_cache(64)  # An export may be thousands of files with the same header.
def _match_header(
    names: tuple[str, ...], requested: tuple[type[Platform], ...] | None
) -> tuple[type[Platform], list[str]] | None:
    """Return the first class that accepts `names`, and those names in its letter case."""
    for platform_class in requested or chain.from_iterable(PLATFORMS.values()):
        canonical_names = platform_class.normalize_names(names)
        if platform_class.matches_header(canonical_names):
            return platform_class, canonical_names
    return None


def convert_review_exports(readers: list[TableReader]) -> list[TableReader]:
    """Replace a Label Studio export of review tasks by a table of task data and `truth`."""
    for platform in list(detect_exports(readers, Options())):
        with attach_path_to_errors(platform.export.path):
            review = isinstance(platform, label_studio.LabelStudio) and platform.read_review()
        if review:
            readers = [review, *filterfalse(platform.export.readers.__contains__, readers)]
    return readers


def read_export(platform: Platform) -> Answers:
    """Read an export, and name its platform in the source."""
    with attach_path_to_errors(platform.export.path):
        answers = platform.read_answers()
    answers.source = f"{platform.title} export, {answers.source}"
    return answers
