"""Tables and figures together: as Markdown that links to the PNG files, and as HTML that holds them."""

import base64
from collections.abc import Sequence
from html import escape

from boostcl_jax.report import formats, tables
from boostcl_jax.report.gallery import Chapter, Picture

_TITLE = "Class-incremental learning results"
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 76rem; margin: 2rem auto;
       padding: 0 1rem; }
h2 { margin-top: 2.5rem; overflow-wrap: anywhere; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; white-space: nowrap; }
th:first-child, td:first-child { text-align: left; white-space: normal; }
p, figcaption { color: #555; font-size: .9rem; }
figure { margin: 1rem 0; }
img { max-width: 100%; max-height: 90vh; }
details { border-top: 1px solid #ddd; padding: .5rem 0; }
details div { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); gap: 0 2rem; }
summary { cursor: pointer; font-weight: 600; }
"""


def as_markdown(chapters: Sequence[Chapter]) -> str:
    """Returns the report as Markdown, which expects the pictures' files in its own folder."""
    blocks = [f"# {_TITLE}"]
    for chapter in chapters:
        blocks += [tables.as_markdown(chapter.benchmark).rstrip(), *map(_link_picture, chapter.overview)]
        for heading, pictures in chapter.details:
            blocks += [f"### {formats.escape_markdown(heading)}", *map(_link_picture, pictures)]
    return "\n\n".join(blocks) + "\n"


def as_html(chapters: Sequence[Chapter]) -> str:
    """Returns the report as one HTML page that needs no other file."""
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{_TITLE}</title>\n<style>{_CSS}</style>\n</head>\n<body>\n<h1>{_TITLE}</h1>",
            *map(_format_chapter, chapters),
            "</body>\n</html>\n",
        ]
    )


def _link_picture(picture: Picture) -> str:
    return f"![{picture.caption}]({picture.file})"


def _format_chapter(chapter: Chapter) -> str:
    benchmark = chapter.benchmark
    lines = [
        f"<h2>{escape(benchmark.title)}</h2>",
        f'<div class="table">{formats.lay_out(tables.make_cells(benchmark), "html")}</div>',
        f"<p>{escape(' '.join(tables.list_notes(benchmark)))}</p>",
        *map(_embed_picture, chapter.overview),
    ]
    for rank, (heading, pictures) in enumerate(chapter.details):
        lines.append(f"<details{'' if rank else ' open'}><summary>{escape(heading)}</summary><div>")
        lines += [*map(_embed_picture, pictures), "</div></details>"]
    return "\n".join(lines)


def _embed_picture(picture: Picture) -> str:
    data, caption = base64.b64encode(picture.png).decode(), escape(picture.caption)
    image = f'<img alt="{caption}" src="data:image/png;base64,{data}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
