"""A network of queues as a summary stores it, for the report to draw."""

from typing import NotRequired, TypedDict


class DiagramNode(TypedDict):
    name: str
    station: NotRequired[str]  # whose scores it shows, if the queues are at the nodes
    entrance: NotRequired[bool]  # whether customers arrive there from outside
    root: NotRequired[bool]  # whether the drawing starts from it


# `from` is a keyword, so this cannot be written as a class.
DiagramEdge = TypedDict(
    "DiagramEdge",
    {
        "from": str,
        "to": str,
        "station": NotRequired[str],  # whose scores it shows, if the queues are on the edges
        "steered": NotRequired[bool],  # whether a controller sets its share
        "chance": NotRequired[float],  # that a customer takes it, if that is the same for all classes
    },
)


class Diagram(TypedDict):
    nodes: list[DiagramNode]
    edges: list[DiagramEdge]
