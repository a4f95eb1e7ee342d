"""Self-contained HTML reports. Every value is escaped, and a page may run no script and fetch nothing."""

import base64
import io
import warnings
from typing import Any


def render(package: str, **values: Any) -> str:
    """The package's `report.html.jinja`, which extends `page.html.jinja`."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    loader = ChoiceLoader([PackageLoader(each, ".") for each in (package, "mltorch.output")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("report.html.jinja").render(values)


def image(figure: Any) -> str:
    """A figure as a URL. As an image an SVG can run no script; its text is set in the reader's fonts, of any script."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
