"""Rewrites the stored output, and adds what is new to the public interface."""

import sys

from goldens import FOLDER, errata_page, interface, output

for path in output.stored_paths():
    path.unlink()
for name in output.FILES:
    for path, text in output.texts(name).items():
        (FOLDER / path).parent.mkdir(exist_ok=True)
        (FOLDER / path).write_text(text, newline="\n")
rows = [row for gfx in output.TARGETS for row in output.digest_rows(gfx)]
output.DIGESTS.write_text("\n".join([output.DIGEST_HEADING, *rows, ""]), newline="\n")
errata_page.FILE.write_text(errata_page.refreshed(), newline="\n")

now, promised = interface.current(), interface.stored()
interface.FILE.write_text("".join(f"{line}\n" for line in sorted(now | promised)), newline="\n")
if gone := sorted(promised - now):
    sys.exit("\n  ".join(["The public interface may only grow, and these are gone:", *gone]))
