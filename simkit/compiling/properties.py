"""A cached property that threads can share."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """As `functools.cached_property`, but with no lock. Threads that race all get the value that was stored first.

        In Python 3.11 each property has one lock for all its instances. Blocks nest, so two threads can reach two
        properties in opposite orders, and then wait for each other for ever.
        """

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
