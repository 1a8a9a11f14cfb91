"""The compiled module. The headers in csrc/kernels give each array's shape."""

from opsc._core.checks import Array

OPTION_LIMIT: int
MOST_SAMPLING_RATIO: int
MAX_GRID_CELLS: int
POOL_SAMPLE_MEAN: int
POOL_SAMPLE_MAX: int
POOL_PIXEL_MAX: int
POOL_INTEGRAL: int
POOL_LINE_MAX: int
REDUCE_MAXIMUM: int
REDUCE_MEAN: int
REDUCE_SUM: int
DECAY_TO_ZERO: int
DECAY_LINEAR: int
DECAY_GAUSSIAN: int
OVERLAP_AREA: int
MEASURE_IOU: int
MEASURE_IOF: int
LOSS_LINEAR: int
LOSS_LOG: int
LOSS_SQUARE: int
LOSS_GIOU: int
LOSS_DIOU: int

def get_num_threads() -> int: ...
def set_num_threads(threads: int, /) -> None: ...
def set_thread_cap(threads: int, /) -> int: ...
def set_grain(nanoseconds: int, /) -> int: ...
def count_isas() -> int: ...
def get_isa_name(isa: int, /) -> str: ...
def get_isa() -> int: ...
def set_isa(isa: int, /) -> None: ...
def set_scratch_limit(limit: int, /) -> None: ...
def read_scratch_peak() -> int: ...
def set_scratch_junk(fills: bool, /) -> None: ...
def read_wide_loops() -> int: ...

# Attention
def psa_mask_forward(
    input: Array,
    output: Array,
    distribute: bool,
    mask_height: int,
    mask_width: int,
    centre_row: int,
    centre_column: int,
    /,
) -> None: ...
def psa_mask_backward(
    grad_output: Array,
    grad_input: Array,
    distribute: bool,
    mask_height: int,
    mask_width: int,
    centre_row: int,
    centre_column: int,
    /,
) -> None: ...

# Here and below, a gradient that is not needed is None.
def deformable_attention_forward(
    value: Array, levels: Array, locations: Array, weights: Array, output: Array, /
) -> None: ...
def deformable_attention_backward(
    value: Array,
    levels: Array,
    locations: Array,
    weights: Array,
    grad_output: Array,
    grad_value: Array | None,
    grad_locations: Array | None,
    grad_weights: Array | None,
    /,
) -> None: ...

# Matching
def correlation_forward(
    input1: Array,
    input2: Array,
    output: Array,
    kernel_y: int,
    stride_y: int,
    padding_y: int,
    dilation_y: int,
    patch_dilation_y: int,
    offset_y: int,
    kernel_x: int,
    stride_x: int,
    padding_x: int,
    dilation_x: int,
    patch_dilation_x: int,
    offset_x: int,
    scale: float,
    /,
) -> None: ...
def correlation_backward(
    grad_output: Array,
    input1: Array,
    input2: Array,
    grad1: Array | None,
    grad2: Array | None,
    kernel_y: int,
    stride_y: int,
    padding_y: int,
    dilation_y: int,
    patch_dilation_y: int,
    offset_y: int,
    kernel_x: int,
    stride_x: int,
    padding_x: int,
    dilation_x: int,
    patch_dilation_x: int,
    offset_x: int,
    scale: float,
    /,
) -> None: ...
def sample_bilinear_forward(
    input: Array, coords: Array, relative: bool, border: bool, output: Array, /
) -> None: ...
def sample_bilinear_backward(
    input: Array,
    coords: Array,
    relative: bool,
    border: bool,
    grad_output: Array,
    grad_input: Array | None,
    grad_coords: Array | None,
    /,
) -> None: ...
def correlation_lookup_forward(
    input1: Array, input2: Array, coords: Array, output: Array, /
) -> None: ...
def correlation_lookup_backward(
    input1: Array,
    input2: Array,
    coords: Array,
    grad_output: Array,
    grad1: Array | None,
    grad2: Array | None,
    grad_coords: Array | None,
    /,
) -> None: ...

# Boxes
def aligned_iou_forward(
    box1: Array, box2: Array, measure: int, z_at_centre: bool, output: Array, /
) -> None: ...
def aligned_iou_backward(
    box1: Array,
    box2: Array,
    measure: int,
    z_at_centre: bool,
    grad_output: Array,
    grad1: Array | None,
    grad2: Array | None,
    /,
) -> None: ...
def pairwise_iou(
    boxes1: Array, boxes2: Array, kind: int, z_at_centre: bool, output: Array, /
) -> None: ...
def bbox_overlaps(
    boxes1: Array, boxes2: Array, aligned: bool, over_first: bool, offset: float, output: Array, /
) -> None: ...
def rank_scores(scores: Array, order: Array, /) -> int: ...
def nms(
    boxes: Array,
    order: Array,
    starts_group: Array | None,
    threshold: float,
    offset: float,
    leaders: Array | None,
    /,
) -> list[Array]: ...
def soft_nms(
    boxes: Array,
    order: Array,
    starts_group: Array | None,
    threshold: float,
    offset: float,
    method: int,
    sigma: float,
    min_score: float,
    scores: Array,
    /,
) -> None: ...
def sort_vertices(vertices: Array, mask: Array, output: Array, /) -> None: ...
def boxes_to_corners_forward(boxes: Array, corners: Array, /) -> None: ...
def boxes_to_corners_backward(boxes: Array, grad_output: Array, grad_boxes: Array, /) -> None: ...
def fit_rectangles(
    points: Array, lowest: float, highest: float, long_edge: bool, output: Array, /
) -> None: ...

# Regions
def rotated_rois_forward(
    input: Array,
    rois: Array,
    output: Array,
    rows: int,
    columns: int,
    spatial_scale: float,
    counts_in_float32: bool,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    /,
) -> None: ...
def rotated_rois_backward(
    grad_input: Array,
    rois: Array,
    grad_output: Array,
    rows: int,
    columns: int,
    spatial_scale: float,
    counts_in_float32: bool,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    /,
) -> None: ...
def feature_align_forward(
    input: Array, boxes: Array, output: Array, spatial_scale: float, points: int, /
) -> None: ...
def feature_align_backward(
    grad_input: Array, boxes: Array, grad_output: Array, spatial_scale: float, points: int, /
) -> None: ...
def mix_orientations(
    input: Array, shifts: Array, fractions: Array, step: int, output: Array, /
) -> None: ...
def contour_expand(
    seeds: Array, mask: Array, output: Array, labels: int, min_area: int, /
) -> None: ...
def pixel_group(
    seeds: Array,
    mask: Array,
    output: Array,
    starts: Array,
    embedding: Array,
    scores: Array,
    distance: float,
    mean_scores: Array,
    /,
) -> None: ...
def roi_pool_forward(
    input: Array,
    rois: Array,
    offset: Array | None,
    places: Array | None,
    kind: int,
    rows: int,
    columns: int,
    spatial_scale: float,
    counts_in_float32: bool,
    sampling_ratio: int,
    aligned: bool,
    gamma: float,
    output: Array,
    argmax: Array | None,
    /,
) -> None: ...
def roi_pool_backward(
    input: Array,
    rois: Array,
    offset: Array | None,
    places: Array | None,
    kind: int,
    rows: int,
    columns: int,
    spatial_scale: float,
    counts_in_float32: bool,
    sampling_ratio: int,
    aligned: bool,
    gamma: float,
    grad_output: Array,
    argmax: Array | None,
    grad_input: Array | None,
    grad_offset: Array | None,
    /,
) -> None: ...

# Convolution
def deform_conv_forward(
    input: Array,
    offset: Array | None,
    mask: Array | None,
    weight: Array,
    kernel_y: int,
    stride_y: int,
    padding_y: int,
    dilation_y: int,
    kernel_x: int,
    stride_x: int,
    padding_x: int,
    dilation_x: int,
    groups: int,
    deform_groups: int,
    output: Array,
    bias: Array | None,
    active: Array | None,
    /,
) -> None: ...
def deform_conv_backward(
    input: Array,
    offset: Array | None,
    mask: Array | None,
    weight: Array,
    kernel_y: int,
    stride_y: int,
    padding_y: int,
    dilation_y: int,
    kernel_x: int,
    stride_x: int,
    padding_x: int,
    dilation_x: int,
    groups: int,
    deform_groups: int,
    grad_output: Array,
    grad_input: Array | None,
    grad_offset: Array | None,
    grad_mask: Array | None,
    grad_weight: Array | None,
    /,
) -> None: ...
def tin_shift(input: Array, shifts: Array, backward: bool, output: Array, /) -> None: ...
def carafe_forward(
    features: Array, masks: Array, kernel_size: int, scale_factor: int, output: Array, /
) -> None: ...
def carafe_backward(
    features: Array,
    masks: Array,
    kernel_size: int,
    scale_factor: int,
    grad_output: Array,
    grad_features: Array | None,
    grad_masks: Array | None,
    /,
) -> None: ...

# Losses
def focal_loss_forward(
    input: Array,
    target: Array,
    weight: Array | None,
    gamma: float,
    alpha: float,
    softmax: bool,
    by_row: bool,
    output: Array,
    /,
) -> None: ...
def focal_loss_backward(
    input: Array,
    target: Array,
    weight: Array | None,
    gamma: float,
    alpha: float,
    softmax: bool,
    by_row: bool,
    grad_output: Array,
    grad_input: Array,
    /,
) -> None: ...

# Points
def points_in_boxes(
    points: Array, boxes: Array, z_at_centre: bool, all: bool, output: Array, /
) -> None: ...
def find_hits(
    boxes: Array,
    points: Array,
    ox: int,
    oy: int,
    oz: int,
    cap: int,
    z_at_centre: bool,
    rim: float,
    most_hits: int,
    /,
) -> list[Array] | None: ...
def pool_forward(
    cells: Array, starts: Array, points: Array, features: Array, reduction: int, output: Array, /
) -> None: ...
def pool_argmax(
    cells: Array, starts: Array, points: Array, features: Array, argmax: Array, /
) -> None: ...
def pool_backward(
    cells: Array,
    starts: Array,
    points: Array,
    grad_output: Array,
    argmax: Array | None,
    grad_features: Array,
    /,
) -> None: ...
def gather_points(points: Array, features: Array, indices: Array, output: Array, /) -> None: ...
def locate_voxels(
    points: Array,
    coordinates: Array,
    origin_x: float,
    end_x: float,
    size_x: float,
    cells_x: int,
    origin_y: float,
    end_y: float,
    size_y: float,
    cells_y: int,
    origin_z: float,
    end_z: float,
    size_z: float,
    cells_z: int,
    /,
) -> None: ...
def assign_slots(
    coordinates: Array, max_points: int, slots: Array, voxels: Array, counts: Array, /
) -> int: ...
def fill_slots(points: Array, slots: Array, output: Array, /) -> None: ...
def sort_by_voxel(
    coordinates: Array, keep_negative: bool, voxel_of_point: Array, starts: Array, points: Array, /
) -> int: ...

# Neighbours
def furthest_points(points: Array, ends: Array, picks: Array, /) -> None: ...
def furthest_by_distances(distances: Array, picks: Array, /) -> None: ...
def find_nearest(
    points: Array,
    queries: Array,
    point_ends: Array,
    query_ends: Array,
    squares: Array,
    indices: Array,
    /,
) -> None: ...
def find_in_balls(
    points: Array,
    queries: Array,
    point_ends: Array,
    query_ends: Array,
    min_radius: float,
    radius: float,
    indices: Array | None,
    counts: Array,
    /,
) -> None: ...
def voxel_query(
    points: Array,
    centres: Array,
    cells: Array,
    table: Array,
    reach_z: int,
    reach_y: int,
    reach_x: int,
    radius: float,
    indices: Array,
    counts: Array,
    /,
) -> None: ...
def grouping_forward(
    stacked: bool, indices: Array, weights: Array | None, features: Array, grouped: Array, /
) -> None: ...
def grouping_backward(
    stacked: bool,
    indices: Array,
    weights: Array | None,
    grad_features: Array,
    grad_grouped: Array,
    /,
) -> None: ...
def assign_score_forward(
    scores: Array,
    points: Array,
    centres: Array,
    neighbours: Array,
    firsts: Array,
    takes_maximum: bool,
    output: Array,
    /,
) -> None: ...
def assign_score_backward(
    scores: Array,
    points: Array,
    centres: Array,
    neighbours: Array,
    firsts: Array,
    takes_maximum: bool,
    grad_output: Array,
    grad_scores: Array | None,
    grad_points: Array | None,
    grad_centres: Array | None,
    /,
) -> None: ...

# Sparse. Each axis is six numbers: size, output size, kernel size, stride, padding and dilation.
def submanifold_table(coordinates: Array, /, *axes_and_table: int | Array) -> None: ...
def reach_sites(coordinates: Array, /, *axes_and_transposed: int) -> list[Array]: ...
def invert_table(table: Array, inverse: Array, /) -> None: ...
def sparse_conv(
    features: Array, table: Array, weights: Array, bias: Array | None, output: Array, /
) -> None: ...
def sparse_weight_gradient(
    features: Array, table: Array, grad_output: Array, grad_weights: Array, /
) -> None: ...
def sparse_max_pool_forward(
    features: Array, table: Array, initial: float, output: Array, /
) -> None: ...
def sparse_max_pool_backward(
    features: Array, inverse: Array, output: Array, grad_output: Array, grad_features: Array, /
) -> None: ...

# Polygons
def aligned_quadri_iou(
    firsts: Array, quadris: Array, over_first: bool, output: Array, /
) -> None: ...
def quadri_iou(firsts: Array, quadris: Array, over_first: bool, output: Array, /) -> None: ...
def convex_iou(sets: Array, quadris: Array, output: Array, /) -> None: ...
def convex_giou(sets: Array, quadris: Array, output: Array, slopes: Array, /) -> None: ...
def points_in_polygons(points: Array, quadris: Array, output: Array, /) -> None: ...
