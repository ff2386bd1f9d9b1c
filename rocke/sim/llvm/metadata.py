"""LLVM metadata, read only when asked for: source positions, alias scopes and fence tags."""

import linecache
import os
import re

from rocke.errors import Location

_REFERENCE = re.compile(r"!\d+")


def unescape(text: str) -> bytes:
    """The bytes of an LLVM string, in which a backslash starts two hex digits."""
    return re.sub(
        rb"\\([0-9A-Fa-f]{2}|\\)",
        lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]),
        text.encode(),
    )


class Metadata:
    """The numbered nodes of a module, as text."""

    def __init__(self, nodes: dict[str, str]) -> None:
        self._nodes = nodes
        self._claims: dict[tuple[str, str], frozenset[str]] = {}

    def attached(self, attachments: str, kind: str) -> str | None:
        """The node that an instruction's trailing text attaches under `kind`."""
        found = f"!{kind} " in attachments and re.search(rf"!{kind} (!\d+)", attachments)
        return found[1] if found else None

    def references(self, node: str | None) -> list[str]:
        return _REFERENCE.findall(self._nodes.get(node or "", ""))

    def strings(self, node: str | None) -> set[str]:
        """The strings in a node and in the nodes that it lists."""
        text = " ".join(self._nodes.get(n or "", "") for n in (node, *self.references(node)))
        return set(re.findall(r'!"([^"]*)"', text))

    def disjoint_by(self, first: str, second: str) -> frozenset[str]:
        """The alias scopes by which two instructions claim never to overlap, if there are any."""
        if (first, second) not in self._claims:
            claimed: set[str] = set()
            for inside, outside in (first, second), (second, first):
                excluded = set(self.references(self.attached(outside, "noalias")))
                domains: dict[str, set[str]] = {}
                for scope in self.references(self.attached(inside, "alias.scope")):
                    domain = next((n for n in self.references(scope) if n != scope), "")
                    domains.setdefault(domain, set()).add(scope)
                claimed.update(*(scopes for scopes in domains.values() if scopes <= excluded))
            self._claims[first, second] = frozenset(claimed)
        return self._claims[first, second]

    def location(self, attachments: str) -> Location | None:
        """Where an instruction came from; for inlined code, the outermost call."""
        node = self.attached(attachments, "dbg")
        while outer := self._field(node, "inlinedAt"):
            node = outer
        line = int(self._field(node, "line") or 0)
        if not line:
            return None
        scope = self._field(node, "scope")
        while scope and not self._field(scope, "file"):
            scope = self._field(scope, "scope")
        file = self._field(scope, "file")
        parts = (unescape(self._field(file, key).strip('"')) for key in ("directory", "filename"))
        path = os.path.join(*(part.decode(errors="replace") for part in parts)) or "<kernel>"
        linecache.checkcache(path)  # A relative path may have meant another file before.
        text = linecache.getline(path, line).rstrip("\n")
        return Location(path, line, int(self._field(node, "column") or 0), text=text)

    def _field(self, node: str | None, name: str) -> str:
        found = re.search(rf'[( ]{name}: ("[^"]*"|[^,)]+)', self._nodes.get(node or "", ""))
        return found[1] if found else ""
