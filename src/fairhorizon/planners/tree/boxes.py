"""The tree of boxes that the optimistic planners grow, and the simulation of its samples.

A box's sample sequence is a chain of *nodes*, one for each transition, from its `tail` back to
the root. A child shares its parent's chain up to the step that was split, so a node is stored,
and a model call is made, only for what is new.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhorizon.checks import Array
from fairhorizon.codegen.kernel import PAD, table
from fairhorizon.codegen.searches.calls import evaluate
from fairhorizon.codegen.searches.jit import at, inline, inner, record_type
from fairhorizon.planners.tree.schedule import Splitting
from fairhorizon.solvers.columns import REWARD
from fairhorizon.solvers.ranking import better, feasible
from fairhorizon.solvers.rollouts import CHUNK, Predictor, load_context, outcome, range_margin

BOX = record_type(
    [
        ("value", "f8"),  # v(i), in the user's units
        ("violation", "f8"),
        ("priority", "f8"),  # what the planner ranks it by
        ("shift", "f8"),  # of its sample from its parent's, in the dimension that was split
        ("parent", "i4"),
        ("children", "i4"),  # the first of them; they are consecutive. 0 if there are none
        ("tail", "i4"),
        ("depth", "i4"),  # h
        ("length", "i4"),  # K
        ("step", "i4"),  # the dimension of its parent that was split
        ("input", "i4"),
        ("iteration", "i4"),  # boxes are made in the order of (iteration, index)
        ("below", "i4"),  # links of the heap
        ("beside", "i4"),
        ("leaf", "?"),
        ("appended", "?"),  # whether that dimension was a new step
    ]
)

BOXES, NODES, QUEUED, CALLS = range(4)


class Tree(NamedTuple):
    """Preallocated storage for a search.

    Attributes:
        columns: for each node, the rollout's column after its transition. Node 0 is the root.
        actions: for each node, the action of its transition.
        earlier: for each node, the one before it.
        queue: boxes that wait to be simulated, those with the most new steps first.
        used: how many BOXES, NODES, QUEUED boxes and model CALLS there are.
        ways, finest: its `Splitting`.
    """

    boxes: NDArray[Any]
    columns: Array
    actions: Array
    earlier: NDArray[np.int32]
    queue: NDArray[np.int32]
    used: NDArray[np.int64]
    ways: NDArray[np.int64]
    finest: Array


class Lanes(NamedTuple):
    """One thread's scratch space.

    Attributes:
        starts, contexts: the kernel's tables for a batch's first step.
        nodes, steps, counts: each lane's present node, first new step, and number of new steps.
        outside: its first element counts the rewards seen outside the declared range.
    """

    starts: Array
    contexts: Array
    nodes: NDArray[np.int64]
    steps: NDArray[np.int64]
    counts: NDArray[np.int64]
    outside: NDArray[np.int64]


def tree_bytes(predictor: Predictor, boxes: int, nodes: int) -> int:
    """The memory that `new_tree` takes."""
    node: int = 8 * (len(predictor.root) + predictor.inputs) + 4
    return boxes * (BOX.itemsize + 4) + nodes * node


def new_tree(predictor: Predictor, splitting: Splitting, boxes: int, nodes: int) -> Tree:
    """Room for so many boxes and nodes."""
    return Tree(
        np.zeros(boxes, BOX),
        table(len(predictor.root), nodes),
        table(predictor.inputs, nodes),
        np.zeros(nodes, np.int32),
        np.zeros(boxes, np.int32),
        np.zeros(4, np.int64),
        *splitting,
    )


def new_lanes(predictor: Predictor) -> Lanes:
    """Scratch space for one more thread."""
    starts, contexts = table(len(predictor.root), CHUNK), table(predictor.contexts.shape[1], CHUNK)
    nodes, steps, counts = np.zeros((3, CHUNK), np.int64)
    # The counter is padded, so that two threads' counters never share a cache line.
    return Lanes(starts, contexts, nodes, steps, counts, np.zeros(16, np.int64))


@inline
def start_at_root(tree: Tree, predictor: Predictor, lanes: Lanes) -> None:
    """Start again from the root: the box of all sequences."""
    for row in range(len(predictor.root)):
        tree.columns[row, 0] = predictor.root[row]
    tree.used[BOXES], tree.used[NODES], tree.used[QUEUED], tree.used[CALLS] = 1, 1, 0, 0
    at(tree.boxes, 0).children, at(tree.boxes, 0).leaf = 0, True
    prepare(predictor, lanes)


@inline
def prepare(predictor: Predictor, lanes: Lanes) -> None:
    """Make a thread's lanes ready for a search."""
    for lane in range(CHUNK):
        load_context(predictor, 0, lanes.contexts, lane)
    lanes.outside[0] = 0


@inline
def price(tree: Tree, box: int, step: int, index: int) -> int:
    """The model calls that splitting `box` at `step` along input `index` costs."""
    length: int = at(tree.boxes, box).length
    ways: int = at(tree.ways, index)
    return ways if step == length else (ways - 1) * (length - step)


@inline
def last_child(tree: Tree, first: int) -> int:
    """The last of the children that begin at `first`."""
    return int(first + at(tree.ways, at(tree.boxes, first).input) - 1)


@inline
def split(tree: Tree, box: int, step: int, index: int, width: float) -> None:
    """Make the children of `box` along a dimension of this `width`, and queue the new samples.

    The middle child comes first, then the others outward, low before high. The order matters,
    because equal values are common and the earlier box wins.
    """
    parent, first, ways = at(tree.boxes, box), tree.used[BOXES], at(tree.ways, index)
    parent.children = first
    tree.used[BOXES] += ways
    spacing, appended = 2 * width / ways, step == parent.length
    # Read once: for all that the compiler knows, writing a child could change its parent.
    depth, length = parent.depth + 1, max(parent.length, step + 1)
    value, violation, tail = parent.value, parent.violation, parent.tail
    for number in range(ways):
        child = at(tree.boxes, first + number)
        child.parent, child.children, child.leaf = box, 0, False
        child.step, child.input, child.appended = step, index, appended
        child.depth, child.length = depth, length
        child.value, child.violation, child.tail = value, violation, tail
        child.shift = spacing * (-(number + 1) // 2 if number % 2 else number // 2)
    _enqueue(tree, first if appended else first + 1, first + ways, length - step)


@inline
def expand(tree: Tree, box: int, iteration: int) -> None:
    """Pay for the children of a box that was `split`, and make them leaves in its place."""
    first = at(tree.boxes, box).children
    at(tree.boxes, box).leaf = False
    tree.used[CALLS] += price(tree, box, at(tree.boxes, first).step, at(tree.boxes, first).input)
    for child in range(first, last_child(tree, first) + 1):
        at(tree.boxes, child).leaf, at(tree.boxes, child).iteration = True, iteration


@inline
def new_steps(tree: Tree, box: int) -> int:
    """The transitions that a queued box needs."""
    return int(at(tree.boxes, box).length - at(tree.boxes, box).step)


@inline
def _enqueue(tree: Tree, first: int, end: int, steps: int) -> None:
    """Queue the boxes from `first` to before `end`, each of which has so many new `steps`."""
    place, count = tree.used[QUEUED], end - first
    tree.used[QUEUED] += count
    while place > 0 and new_steps(tree, at(tree.queue, place - 1)) < steps:
        place -= 1
        tree.queue[place + count] = tree.queue[place]
    for number in range(count):
        tree.queue[np.uint64(place + number)] = first + number


@inline
def simulate(tree: Tree, predictor: Predictor, lanes: Lanes) -> None:
    """Simulate all the queued boxes."""
    tree.used[NODES] = simulate_part(tree, predictor, lanes, 0, tree.used[QUEUED], tree.used[NODES])
    tree.used[QUEUED] = 0


@inner
def simulate_part(
    tree: Tree, predictor: Predictor, lanes: Lanes, first: int, last: int, free: int
) -> int:
    """Simulate the queue from `first` to `last`, into nodes from `free`. Returns the next free."""
    chunks = -((first - last) // CHUNK)
    for chunk in range(chunks):  # Of even size, since a small last one would leave lanes idle.
        start = first + (last - first) * chunk // chunks
        queue = tree.queue[start : first + (last - first) * (chunk + 1) // chunks]
        lay_out(tree, lanes, queue, free)
        free = roll_out(tree, predictor, lanes, queue, free)
    return free


@inline
def lay_out(tree: Tree, lanes: Lanes, queue: NDArray[np.int32], free: int) -> None:
    """Fill in the actions of the new nodes, walking each parent's chain back to the split.

    The nodes of one step lie side by side, a lane for each box, ready for the kernel.
    """
    nodes, steps, counts = lanes.nodes, lanes.steps, lanes.counts
    end = free
    for lane, box in enumerate(queue):
        nodes[lane], steps[lane] = at(tree.boxes, box).tail, at(tree.boxes, box).step
        counts[lane] = new_steps(tree, box)
        end += counts[lane]
    place, active = end, 0
    for ahead in range(counts[0] - 1, 0, -1):
        while active < len(queue) and counts[active] > ahead:
            active += 1
        place -= active
        for index in range(1, len(tree.actions)):
            for lane in range(active):
                tree.actions[index, place + lane] = tree.actions[index, nodes[lane]]
        old, new = tree.actions[0], tree.actions[0, place:]
        for lane in range(active):  # The first input shares the walk's loop, for speed.
            new[lane], nodes[lane] = at(old, nodes[lane]), at(tree.earlier, nodes[lane])
    for index in range(len(tree.actions)):
        old, new = tree.actions[index], tree.actions[index, free:]
        for lane in range(len(queue)):
            box = at(tree.boxes, queue[lane])
            centre = 0.0 if box.appended else at(old, nodes[lane])
            new[lane] = centre + box.shift * (box.input == index)
    for lane in range(len(queue)):
        if not at(tree.boxes, queue[lane]).appended:
            nodes[lane] = at(tree.earlier, nodes[lane])


@inline
def roll_out(
    tree: Tree, predictor: Predictor, lanes: Lanes, queue: NDArray[np.int32], free: int
) -> int:
    """Simulate the nodes that were laid out, and score their boxes. Returns the next free node."""
    nodes, steps, counts = lanes.nodes, lanes.steps, lanes.counts
    first, active = free, len(queue)
    for lane in range(active):
        tree.earlier[np.uint64(free + lane)] = nodes[lane]
    for row in range(len(tree.columns)):
        starts, column = lanes.starts[row], tree.columns[row]
        for lane in range(active):
            starts[lane] = at(column, nodes[lane])
    before, done = lanes.starts[:, 0:], 0
    while active > 0:
        if len(predictor.contexts) > 1:
            for lane in range(active):
                load_context(predictor, steps[lane] + done, lanes.contexts, lane)
        tables = before, tree.actions[:, free:], lanes.contexts, tree.columns[:, free:]
        evaluate(predictor.address, active, tables)
        further = counts[active - 1] - done - 1 if len(predictor.contexts) == 1 else 0
        _run_on(tree, predictor, lanes, free, active, further * active)
        here, done = free + further * active, done + further + 1
        free, before = here + active, tree.columns[:, here:]
        while active > 0 and counts[active - 1] == done:
            active -= 1
            box = at(tree.boxes, queue[active])
            box.tail = here + active
            box.value, box.violation = outcome(predictor, before, active)
        earlier = tree.earlier[free:]
        for lane in range(active):
            earlier[lane] = here + lane
    margin, rewards = range_margin(predictor), tree.columns[REWARD, first:free]
    low, high, outside = predictor.low - margin, predictor.high + margin, 0
    for node in range(len(rewards)):
        outside += (rewards[node] < low) | (rewards[node] > high)
    lanes.outside[0] += outside
    return free


@inline
def _run_on(
    tree: Tree, predictor: Predictor, lanes: Lanes, first: int, active: int, count: int
) -> None:
    """Simulate `count` nodes, each from the one `active` before it, starting from `first`.

    A batch need not keep to one step, so all but the last fill whole vectors.
    """
    width = active - active % PAD if active > PAD else active
    for start in range(first, first + count, width):
        before, node = tree.columns[:, start:], start + active
        tables = before, tree.actions[:, node:], lanes.contexts, tree.columns[:, node:]
        evaluate(predictor.address, min(width, first + count - start), tables)
    earlier = tree.earlier[first + active :]
    for node in range(count):
        earlier[node] = first + node


@inline
def sample(tree: Tree, box: int, sequence: Array) -> None:
    """Write the actions of a box's sample into the first rows of `sequence`."""
    node = at(tree.boxes, box).tail
    for step in range(at(tree.boxes, box).length - 1, -1, -1):
        for index in range(len(tree.actions)):
            sequence[step, index] = tree.actions[index, node]
        node = tree.earlier[node]


@inline
def advantage(tree: Tree, first: int, second: int, floors: Array) -> int:
    """Above 0 if the first box's sample is the better, and 0 if they are equal.

    `floors[K]` is the least value of K steps. Taking it off compares sequences of different
    lengths as the paper does, with rewards from 0. Without floors, the longer one is better. So
    it is where both break constraints: the shorter one only stopped adding to its violation.
    """
    a, b = at(tree.boxes, first), at(tree.boxes, second)
    if a.length != b.length and min(a.value, b.value) > -math.inf:
        infeasible = not feasible(min(a.violation, b.violation))
        if infeasible or len(floors) == 0:
            return int(a.length - b.length)
    ours, theirs = a.value, b.value
    if a.length != b.length and len(floors) > 0:
        ours, theirs = ours - floors[a.length], theirs - floors[b.length]
        # Further steps at the least reward are a tie, whatever rounding says.
        if abs(ours - theirs) <= 1e-15 * abs(floors[a.length]):
            ours = theirs
    if better(ours, a.violation, theirs, b.violation):
        return 1
    return -1 if better(theirs, b.violation, ours, a.violation) else 0


@inner
def best_leaf(tree: Tree, floors: Array) -> int:
    """The leaf with the best sample; the earliest of equals."""
    best = 0
    for box in range(tree.used[BOXES] - 1, 0, -1):
        lead = advantage(tree, box, best, floors) if best else 1
        earlier = tree.boxes[box].iteration <= tree.boxes[best].iteration
        if (lead > 0 or (lead == 0 and earlier)) and tree.boxes[box].leaf:
            best = box
    return best
