"""An output type, reduced to what completing a vector of it needs."""

from enum import Enum, auto
from typing import Any

from graphql import (
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLOutputType,
    is_leaf_type,
)

from . import leaves


class Kind(Enum):
    LEAF = auto()
    LIST = auto()
    OBJECT = auto()
    ABSTRACT = auto()


# Module constants, because looking a member up on an Enum class is slow.
LEAF, LIST, OBJECT, ABSTRACT = Kind


class Shape:
    __slots__ = ("item", "kind", "required", "serialise", "type")

    item: Shape
    serialise: leaves.Serialiser

    def __init__(self, output: GraphQLOutputType) -> None:
        self.required = isinstance(output, GraphQLNonNull)
        self.type: Any = output.of_type if isinstance(output, GraphQLNonNull) else output
        if isinstance(self.type, GraphQLList):
            self.kind = LIST
            self.item = Shape(self.type.of_type)
        elif is_leaf_type(self.type):
            self.kind = LEAF
            self.serialise = leaves.serialiser(self.type, self.required)
        else:
            self.kind = OBJECT if isinstance(self.type, GraphQLObjectType) else ABSTRACT
