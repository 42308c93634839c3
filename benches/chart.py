"""Draws throughput ratios as an SVG bar chart with a logarithmic scale."""

import math

from report import format_number

LABEL_WIDTH, PLOT_WIDTH, VALUE_WIDTH = 110, 280, 60
ROW_HEIGHT = 22
TOP_MARGIN, BOTTOM_MARGIN = 66, 28
MIN_RATIO, MAX_RATIO = 0.5, 200
BAR_COLOR, GRID_COLOR = "#2f6fb3", "#d5d9de"


def get_x_offset(ratio: float) -> float:
    clamped = min(max(ratio, MIN_RATIO), MAX_RATIO)
    return PLOT_WIDTH * math.log(clamped / MIN_RATIO) / math.log(MAX_RATIO / MIN_RATIO)


def draw_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{text}</text>'


def draw_rectangle(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def draw_panel(title: str, ratios: list[float | None]) -> list[str]:
    bottom = ROW_HEIGHT * len(ratios)
    elements = [draw_text(0, -9, title, 'font-weight="bold"')]
    for tick in (1, 10, 100):
        x = get_x_offset(tick)
        elements.append(draw_rectangle(x - 0.5, 0, 1, bottom, GRID_COLOR))
        elements.append(draw_text(x, bottom + 15, f"{tick}x", 'text-anchor="middle"'))
    for index, ratio in enumerate(ratios):
        if ratio is not None:
            start, end = sorted((get_x_offset(1), get_x_offset(ratio)))
            y = index * ROW_HEIGHT
            elements.append(draw_rectangle(start, y + 4, end - start, ROW_HEIGHT - 8, BAR_COLOR))
            elements.append(draw_text(end + 6, y + 15, f"{format_number(ratio, 2)}x"))
    return elements


def draw_chart(title: str, labels: list[str], panels: dict[str, list[float | None]]) -> str:
    """`panels` maps each panel's title to one ratio for each of `labels`."""
    panel_width = PLOT_WIDTH + VALUE_WIDTH
    width = LABEL_WIDTH + len(panels) * panel_width
    height = TOP_MARGIN + len(labels) * ROW_HEIGHT + BOTTOM_MARGIN
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        draw_rectangle(0, 0, width, height, "white"),
        draw_text(14, 24, title, 'font-size="15"'),
    ]
    for index, label in enumerate(labels):
        y = TOP_MARGIN + index * ROW_HEIGHT + 15
        elements.append(draw_text(LABEL_WIDTH - 6, y, label, 'text-anchor="end"'))
    for index, (panel_title, ratios) in enumerate(panels.items()):
        translation = f"translate({LABEL_WIDTH + index * panel_width} {TOP_MARGIN})"
        elements += [f'<g transform="{translation}">', *draw_panel(panel_title, ratios), "</g>"]
    return "\n".join([*elements, "</svg>\n"])
