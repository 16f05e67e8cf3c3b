"""Sphinx configuration. Build from the repository's root, as docs/contributing.md describes."""

import re
import shutil
from inspect import ismodule

import fastcrowd

project = "fastcrowd"
release = fastcrowd.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]

# The source directory is the repository, so that relative links work both there and on the site.
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
myst_heading_anchors = 4

default_role = "py:obj"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False  # This hides the hooks that each method overrides.
autodoc_typehints = "none"  # numpydoc's sections state the types.
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False

RESULT_BASE_CLASSES = {
    "Arrays of a Result": "fastcrowd.fit.labels.ItemLabels",
    "Other attributes of a Result": "fastcrowd.fit.estimates.Estimates",
}


def format_section(title, directive):
    return f"\n## {title}\n\n```{{eval-rst}}\n.. {directive}\n```\n"


def append_reference(app, docname, source):
    """Append the names in `fastcrowd.__all__` to the reference page, with a section per module."""
    if docname != "docs/reference":
        return
    public_objects = [getattr(fastcrowd, name) for name in fastcrowd.__all__]
    for module in fastcrowd, *filter(ismodule, public_objects):
        source[0] += format_section(module.__name__, f"automodule:: {module.__name__}")
    for title, base_class in RESULT_BASE_CLASSES.items():
        source[0] += format_section(title, f"autoclass:: {base_class}")


def demote_module_headings(app, object_type, name, obj, options, lines):
    """Turn section headings into rubrics in module docstrings, which numpydoc skips."""
    if object_type == "module":
        lines[:] = re.sub(r"(?m)^(.+)\n-{3,}$", r".. rubric:: \1\n", "\n".join(lines)).split("\n")


def write_home_page(app, exception):
    """Serve the README as the site's index.html."""
    if exception is None and app.builder.name == "html":
        shutil.copyfile(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", append_reference)
    app.connect("autodoc-process-docstring", demote_module_headings)
    app.connect("build-finished", write_home_page)
