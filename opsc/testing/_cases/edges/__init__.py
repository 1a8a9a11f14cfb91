"""Small cases with ties, borders and empty input. A generator has its operator's name."""

from opsc.testing._cases.edges import boxes, clouds, images, regions

GENERATORS = {**vars(boxes), **vars(clouds), **vars(images), **vars(regions)}
