"""The columns that a formula gives."""

import numpy as np

from noisefit.design.arguments import make_spec
from noisefit.design.dataset import prepare


def columns(formula, data, **options):
    design = prepare(make_spec(formula, **options), data).design
    cells = np.hstack([block.x.table() for block in design.blocks()])
    return dict(zip(design.layout.names, cells, strict=True))
