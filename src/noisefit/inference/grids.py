"""Rows that no data holds, such as the points of a curve or the steps of a forecast."""

from __future__ import annotations

from collections.abc import Mapping

from noisefit.design.blocks import Block
from noisefit.design.encode import Encoder
from noisefit.design.model import Model
from noisefit.design.screen import Screen
from noisefit.design.spec import TERMS_ONLY
from noisefit.sources.base import Chunk, Column


def encode_columns(model: Model, columns: Mapping[str, Column], size: int) -> Block:
    """Return a block without a response or weights, from complete columns for all of the model's terms."""
    encoder = Encoder(model, Screen(), TERMS_ONLY._replace(scale=True, dependence=True), False)
    return encoder.encode(Chunk(0, size, dict(columns)))[0]
