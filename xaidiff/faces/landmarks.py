"""Names for some of the 468 landmarks that MediaPipe's face mesh finds on a face.

The mesh always lists its landmarks in the same order, so an index names the same spot on every
face: `points[NOSE_TIP]` is the tip of the nose. The face renderer, which draws edits such as a
smile on a photo, uses these indices to outline the parts of a face, and to place what it draws.

Left and right are as seen in the picture, not the person's own.
"""

# fmt: off
# The edge of the face, clockwise from the top of the forehead.
OUTLINE = [
    10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377,
    152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109,
]
# The four edges of the lips, each from the left corner to the right one.
UPPER_LIP_TOP = [61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291]
UPPER_LIP_BOTTOM = [78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308]
LOWER_LIP_TOP = [78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308]
LOWER_LIP_BOTTOM = [61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291]

# Closed outlines.
LEFT_EYE = [33, 246, 161, 160, 159, 158, 157, 173, 133, 155, 154, 153, 145, 144, 163, 7]
RIGHT_EYE = [263, 466, 388, 387, 386, 385, 384, 398, 362, 382, 381, 380, 374, 373, 390, 249]
LEFT_BROW = [70, 63, 105, 66, 107, 55, 65, 52, 53, 46]
RIGHT_BROW = [300, 293, 334, 296, 336, 285, 295, 282, 283, 276]

# Points that no expression moves: the corners of the eyes, the nose, the forehead and the temples.
RIGID = [33, 133, 362, 263, 168, 6, 197, 195, 10, 151, 234, 454, 127, 356, 21, 251, 67, 297]
# fmt: on

FOREHEAD_TOP = 10
LEFT_TEMPLE = 127
RIGHT_TEMPLE = 356
LEFT_BROW_PEAK = 105
RIGHT_BROW_INNER_END = 336
LEFT_EYE_OUTER_CORNER = 33
RIGHT_EYE_OUTER_CORNER = 263
RIGHT_EYE_INNER_CORNER = 362
NOSE_BRIDGE = 168
NOSE_TIP = 4
NOSE_BASE = 2  # between the nostrils
RIGHT_NOSE_WING = 294
LEFT_MOUTH_CORNER = 61
RIGHT_MOUTH_CORNER = 291
UPPER_LIP_MIDDLE = 13  # on its inner edge
LOWER_LIP_MIDDLE = 14  # on its inner edge
LOWER_LIP_BOTTOM_MIDDLE = 17
