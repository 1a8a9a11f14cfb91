"""Four operators, forward and backward, on inputs small enough to check by eye."""

import numpy as np

import opsc

np.set_printoptions(precision=3, suppress=True)
opsc.show_config()

print("\nPSA mask: each of 3 positions has weights (1, 2, 3) for its left, itself and its right")
masks = np.broadcast_to(np.array([1.0, 2.0, 3.0])[:, None, None], (1, 3, 1, 3))
attention, pullback = opsc.vjp(opsc.psa_mask, masks, "distribute", (1, 3))
print(attention[0, :, 0])
print("gradient of the left weights (the first points off the map):", end=" ")
print(pullback(np.ones_like(attention))[0][0, 0, 0])

print("\nCorrelation: the second frame is the first, moved 1 down and 2 to the left")
frame1 = np.random.default_rng(0).standard_normal((1, 32, 24, 24))
frame2 = np.roll(frame1, (1, -2), axis=(2, 3))
volume, pullback = opsc.vjp(opsc.correlation, frame1, frame2, max_displacement=4)
best = np.unravel_index(volume[0].sum((2, 3)).argmax(), (9, 9))
print("best displacement (dy, dx):", np.subtract(best, 4))
grad1, grad2 = pullback(np.ones_like(volume))
print(f"it is bilinear, so these are equal: {volume.sum():.3f} and {np.vdot(grad1, frame1):.3f}")

print("\nRoI-aware pooling: feature 3 in the box's rear half, 5 and 7 in its front, 9 outside")
box, points = [[0, 0, 0, 4, 2, 2, 0]], [[-1, 0, 1], [1, 0, 1], [1.5, 0, 1], [8, 0, 1]]
pooled, pullback = opsc.vjp(opsc.roiaware_pool3d, box, points, [[3], [5], [7], [9]], (2, 1, 1))
print("maximum of each half:", pooled.ravel())
print("gradient of each point:", pullback(np.ones_like(pooled))[2].ravel())

print("\nRotated IoU: a square and its eighth turn, then a 2x1 box inside a 4x4 one")
first, second = [[0, 0, 2, 2, np.pi / 4], [0, 0, 2, 1, 0]], [[0, 0, 2, 2, 0], [0, 0, 4, 4, 0]]
iou, pullback = opsc.vjp(opsc.diff_iou_rotated_2d, first, second)
print("IoU:", iou, "exact:", np.array([2**-0.5, 2 / 16]))
print("gradient of the small box's (x, y, w, h, angle):", pullback(np.ones(2))[0][1])
opsc.gradcheck(opsc.diff_iou_rotated_2d, first, second)
print("finite differences agree")
