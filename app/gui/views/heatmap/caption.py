"""The line beneath the heatmap, which says how to read what is drawn."""

from kernelscope.reporting.colours import ColourScale, is_wrong_throughout
from kernelscope.reporting.planes import VALUES, Plane
from kernelscope.schema.queries import Tile

_FAINT = 0.05


def caption(plane: Plane, tile: Tile, scale: ColourScale) -> str:
    metric, values = scale.metric, tile.values.numpy()
    if tile.missing and tile.missing.numpy().any():
        return "Grey cells were not kept in the saved run."
    if metric not in VALUES and scale.magnitude(values).max() < _FAINT:  # A blank map needs a reason.
        return "Errors here are too small to show; press E to see them." if values.any() else "No difference here."
    if metric == "differs" and is_wrong_throughout(tile.over.numpy()):
        return "It differs throughout."
    covered = plane.elements_per_cell(tile)
    pooled = f"Each cell is the {'largest' if metric in VALUES else 'worst'} of {covered:,} elements. "
    return f"{pooled if covered > 1 else ''}Scroll to zoom, drag to pan."
