"""Cases whose axes are all distinct, or long. A generator has its operator's name."""

from opsc.testing._cases.sizes import boxes, clouds, images, regions, sparse

GENERATORS = {**vars(boxes), **vars(clouds), **vars(images), **vars(regions), **vars(sparse)}
