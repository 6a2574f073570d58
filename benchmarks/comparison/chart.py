"""The chart, as SVG. It has no background, and only mid-tones, to read on light and dark pages."""

import math
import statistics
from collections.abc import Callable, Iterator

from decision import Case

from comparison import decisions, redaction
from comparison.figures import size_name

WIDTH, HEIGHT = 450, 270
LEFT, RIGHT, TOP, BOTTOM = 64, 315, 40, 235
GREY, BLUE = "#78808a", "#2f81f7"
PEER_COLOURS = ("#c9690f", "#2a9461", "#a065d8", "#d9536f")
LINE_HEIGHT = 14

#: For each line, the rounds at each x.
Lines = dict[str, dict[int, list[float]]]


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def log_scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: start + (end - start) * math.log(value / low) / math.log(high / low)


def panel(title: str, lines: Lines, x_name: Callable[[int], str]) -> Iterator[str]:
    points = {
        name: {x: statistics.median(rounds) for x, rounds in line.items()}
        for name, line in lines.items()
    }
    xs = sorted({x for line in points.values() for x in line})
    powers = [math.log10(y) for line in points.values() for y in line.values()]
    ticks = [10.0**n for n in range(math.floor(min(powers)), math.ceil(max(powers)) + 1)]
    x_at, y_at = log_scale(xs[0], xs[-1], LEFT, RIGHT), log_scale(ticks[0], ticks[-1], BOTTOM, TOP)
    yield text(4, 20, title, 'font-size="13" font-weight="bold"')
    for tick in ticks:
        yield f'<path d="M{LEFT} {y_at(tick):.0f}H{RIGHT}" stroke="{GREY}" opacity=".3"/>'
        yield text(LEFT - 8, y_at(tick) + 4, f"{tick:,g}", 'text-anchor="end"')
    for x in xs:
        yield text(x_at(x), BOTTOM + 18, x_name(x), 'text-anchor="middle"')

    peer_colours = iter(PEER_COLOURS)
    colours = {name: BLUE if "toolveto" in name else next(peer_colours) for name in points}
    label_y = 0.0
    for name, line in sorted(points.items(), key=lambda item: -item[1][max(item[1])]):
        colour, places = colours[name], [(x_at(x), y_at(y)) for x, y in line.items()]
        is_variant = name.endswith(("no phone", ", secrets"))
        style = f'stroke="{colour}" stroke-width="2" stroke-dasharray="{5 if is_variant else 0}"'
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        yield f'<polyline points="{path}" fill="none" {style}/>'
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in places)
        label_y = max(places[-1][1] + 4, label_y + LINE_HEIGHT)
        yield text(RIGHT + 10, label_y, name, f'fill="{colour}"')


def draw(decided: decisions.Figures, scanned: redaction.Figures) -> str:
    panels = []
    for verdict, word in (("allow", "allowed"), ("deny", "denied")):
        wanted = Case("equals", False, verdict)
        cells = {size: times for (case, size), times in decided.items() if case == wanted}
        names = ("toolveto", *decisions.PEERS)
        lines = {name: {size: times[name] for size, times in cells.items()} for name in names}
        title = f"µs for each {word} call, by rules (lower is better)"
        panels.append(panel(title, lines, "{:,}".format))
    for name in ("source code", "JSON text"):
        title = f"DLP on {name}, MB/s (higher is better)"
        panels.append(panel(title, scanned.rates[name], size_name))
    groups = (
        "\n".join([f'<g transform="translate({n % 2 * WIDTH} {n // 2 * HEIGHT})">', *each, "</g>"])
        for n, each in enumerate(panels)
    )
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {2 * HEIGHT}" '
        f'role="img" font-family="sans-serif" font-size="12" fill="{GREY}">'
    )
    title = "<title>toolveto and its peers, on logarithmic scales</title>"
    return "\n".join([opening, title, *groups, "</svg>\n"])
