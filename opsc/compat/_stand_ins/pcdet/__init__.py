"""OpenPCDet's compiled modules. Boxes have z at their centre, and sizes come as arguments."""
