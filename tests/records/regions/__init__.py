from . import pooling, rotated, shapes

RECORDS = [*shapes.RECORDS, *pooling.RECORDS, *rotated.RECORDS]
