"""Transporting particles through the field and the material, module by module."""

import math
from typing import NamedTuple

import numpy as np

from pairnet.backend.arrays import Array, IndexArray, Record, define_record
from pairnet.backend.compilation import compiled_function, inline_function, kernel
from pairnet.detector.geometry import Geometry
from pairnet.detector.layers import LONG_STRIP
from pairnet.detector.settings import MAX_PATH_FACTOR
from pairnet.detector.surfaces import transform_to_local
from pairnet.propagation.helix import (
    Helix,
    compute_arc_to_perigee,
    compute_arc_to_radius,
    is_moving_inward,
    move_on_helix,
)
from pairnet.propagation.material import compute_layer_path_factor, compute_path_factor
from pairnet.propagation.navigation import NO_LAYER, find_next_layer, get_outer_radius
from pairnet.propagation.stepper import compute_bending, step_through_field
from pairnet.simulation.collisions import ParticleArray
from pairnet.simulation.interactions import add_secondaries, scatter_particle

# Where real events have no more hits.
MIN_TRANSPORT_PT = 0.15  # GeV
MAX_HIT_PATH_FACTOR = 10.0
MAX_TURNING_ANGLE, MAX_CENTRAL_TURNING_ANGLE = 2.6, 5.0  # radians; the second is for central loopers in long strips
MAX_CENTRAL_COT_THETA = 0.9

VERTEX_HIT_FRACTION = 0.27  # of interactions, whose products leave a hit in the module of their vertex
WORLD_RADII = 1.25  # the simulated volume's radius over the outermost barrel's
MAX_FREE_ARC = 200.0  # mm, of a step with no layer ahead
MIN_STEP = 1e-3  # mm or radians, so that every step advances
MIN_CYLINDER_ARC = 0.1  # mm; a nearer cylinder is the one just crossed
MODULE_SEARCH_RADIUS = 125.0  # mm from a crossing to the center of any module that it may hit
NEWTON_ITERATIONS = 4
PLANE_TOLERANCE, NEAR_PLANE_DISTANCE, MISS_DISTANCE = 0.01, 0.1, 20  # mm
PARTICLES_PER_PRIMARY, HITS_PER_PARTICLE = 3, 8  # initial capacities; a transport that exceeds them runs again

TRUE_HIT = define_record(particle=np.int64, module=np.int64, **dict.fromkeys(["x", "y", "z", "px", "py", "pz"], float))
BUFFER_COUNTS = define_record(particles=np.int64, hits=np.int64)
type TrueHitArray = Array  # (n,) TRUE_HIT records: mm and GeV
type CountArray = Array  # (1,) BUFFER_COUNTS record; the counts continue beyond the buffers' lengths


class World(NamedTuple):
    geometry: Geometry
    layer_modules: IndexArray  # all module indices, sorted by layer
    layer_starts: IndexArray  # (layer_count + 1,), in `layer_modules`
    interaction_rate: float


class TransportBuffers(NamedTuple):
    particles: ParticleArray
    hits: TrueHitArray
    counts: CountArray
    nearby_modules: IndexArray  # (module_count,)


@inline_function
def _record_hit(buffers: TransportBuffers, particle: int, module: int, h: Helix) -> None:
    counts = buffers.counts[0]
    hit, pt = buffers.hits[min(counts.hits, len(buffers.hits) - 1)], 1 / abs(h.qopt)
    hit.particle, hit.module, hit.x, hit.y, hit.z = particle, module, h.x, h.y, h.z
    hit.px, hit.py, hit.pz = pt * h.cos_phi, pt * h.sin_phi, pt * h.cot_theta
    counts.hits += 1


@inline_function
def _record_interaction(
    buffers: TransportBuffers, parent: Record, module: int, h: Helix, rng: np.random.Generator
) -> None:
    counts = buffers.counts[0]
    counts.particles = add_secondaries(buffers.particles, counts.particles, parent, module, h, rng)


@inline_function
def _sample_interaction(
    world: World, h: Helix, scattering_constant: float, is_barrel: bool, rng: np.random.Generator
) -> bool:
    return bool(
        rng.random() < world.interaction_rate * scattering_constant * compute_path_factor(h, is_barrel, MAX_PATH_FACTOR)
    )


@compiled_function
def _compute_arc_to_module(module: Record, h: Helix, curvature: float) -> float:
    """Signed, by Newton's method; infinity if the helix misses the module."""
    arc, point = 0.0, h
    for _ in range(NEWTON_ITERATIONS):
        u, v, w = transform_to_local(module, point.x, point.y, point.z)
        if abs(w) < NEAR_PLANE_DISTANCE and (
            abs(v) > module.half_v + MISS_DISTANCE or abs(u) > module.half_u + MISS_DISTANCE
        ):
            return math.inf
        arc -= w / (module.wx * point.cos_phi + module.wy * point.sin_phi + module.wz * point.cot_theta + 1e-12)
        if not abs(arc) < MODULE_SEARCH_RADIUS:
            return math.inf
        point = move_on_helix(h, curvature, arc)
    u, v, w = transform_to_local(module, point.x, point.y, point.z)
    is_inside = abs(v) < module.half_v and abs(u) < module.half_u + module.taper * v and abs(w) < PLANE_TOLERANCE
    return arc if is_inside else math.inf


@compiled_function
def _cross_layer(
    world: World,
    buffers: TransportBuffers,
    index: int,
    layer_index: int,
    h: Helix,
    bending: float,
    rng: np.random.Generator,
) -> tuple[Helix, bool]:
    """Transport particle `index` through each module of a layer on its path. Also returns whether it survives."""
    geometry, particle, nearby, count = world.geometry, buffers.particles[index], buffers.nearby_modules, 0
    layer = geometry.layers[layer_index]
    for i in world.layer_modules[world.layer_starts[layer_index] : world.layer_starts[layer_index + 1]]:
        module = geometry.modules[i]
        distance2 = (module.x - h.x) ** 2 + (module.y - h.y) ** 2 + (module.z - h.z) ** 2
        if distance2 < MODULE_SEARCH_RADIUS**2 and i != particle.module:
            nearby[count] = i
            count += 1
    scattering_constant, energy_loss = layer.scattering_constant, layer.energy_loss
    min_arc = -0.5 * math.sqrt(h.x**2 + h.y**2)  # the first module may be behind, but not on the layer's opposite side
    while True:
        nearest, shortest = -1, math.inf
        for j in range(count):
            arc = _compute_arc_to_module(geometry.modules[nearby[j]], h, bending * h.qopt)
            if min_arc < arc < shortest:
                nearest, shortest = j, arc
        if nearest < 0:
            return h, True
        module_index, count, min_arc = nearby[nearest], count - 1, 0.0
        nearby[nearest] = nearby[count]
        h = move_on_helix(h, bending * h.qopt, shortest)
        if compute_path_factor(h, layer.is_barrel, MAX_PATH_FACTOR) < MAX_HIT_PATH_FACTOR:
            _record_hit(buffers, index, module_index, h)
        if _sample_interaction(world, h, scattering_constant, layer.is_barrel, rng):
            _record_interaction(buffers, particle, module_index if rng.random() < VERTEX_HIT_FRACTION else -1, h, rng)
            return h, False
        h = scatter_particle(
            h, scattering_constant, energy_loss, compute_layer_path_factor(h, layer), particle.mass, rng
        )
        scattering_constant = layer.overlap_scattering_constant
        energy_loss = layer.energy_loss * (layer.overlap_scattering_constant / layer.scattering_constant) ** 2


@inline_function
def _find_vertex_layers(geometry: Geometry, h: Helix) -> int:
    """The bits of the layers whose shells contain this position."""
    layer_bits = 0
    for i in range(len(geometry.layers)):
        layer = geometry.layers[i]
        if abs((math.sqrt(h.x**2 + h.y**2) if layer.is_barrel else h.z) - layer.position) < layer.half_thickness:
            layer_bits |= 1 << i
    return layer_bits


@compiled_function
def _transport_particle(world: World, buffers: TransportBuffers, index: int, rng: np.random.Generator) -> None:
    geometry, particle = world.geometry, buffers.particles[index]
    field, pt = geometry.field[0], math.sqrt(particle.px**2 + particle.py**2)
    h = Helix(
        particle.vx, particle.vy, particle.vz, particle.px / pt, particle.py / pt, particle.pz / pt, particle.q / pt
    )
    if particle.module >= 0:
        _record_hit(buffers, index, particle.module, h)
    visited_layers, turning_angle = _find_vertex_layers(geometry, h) if particle.generation else 0, 0.0
    bending, world_radius = (
        compute_bending(field, h)[0],
        WORLD_RADII * get_outer_radius(geometry),
    )
    while abs(h.qopt) < 1 / MIN_TRANSPORT_PT:
        curvature = bending * h.qopt
        layer, arc = find_next_layer(geometry, h, curvature, visited_layers)
        if is_moving_inward(h) and compute_arc_to_perigee(h, curvature) < (arc if layer != NO_LAYER else math.inf):
            layer, arc = NO_LAYER, compute_arc_to_perigee(h, curvature) + MIN_STEP
        elif layer == NO_LAYER:
            if h.x**2 + h.y**2 > world_radius**2 or abs(h.cot_theta) > MAX_CENTRAL_COT_THETA:
                return
            arc = min(1 / abs(curvature), MAX_FREE_ARC)  # it may yet turn towards a disc
        turning_angle += abs(curvature * arc) + MIN_STEP
        is_outer = layer == NO_LAYER or geometry.layers[layer].sensor_type == LONG_STRIP
        is_central_looper = is_outer and abs(h.cot_theta) < MAX_CENTRAL_COT_THETA
        if turning_angle > (MAX_CENTRAL_TURNING_ANGLE if is_central_looper else MAX_TURNING_ANGLE):
            return
        for cylinder in geometry.passive_cylinders[:: -1 if is_moving_inward(h) else 1]:
            partial_arc = compute_arc_to_radius(h, bending * h.qopt, cylinder.radius)
            if MIN_CYLINDER_ARC < partial_arc < arc:
                h, bending = step_through_field(field, h, bending, partial_arc)
                if _sample_interaction(world, h, cylinder.scattering_constant, True, rng):
                    _record_interaction(buffers, particle, -1, h, rng)
                    return
                factor = compute_path_factor(h, True, cylinder.max_path_factor)
                h = scatter_particle(h, cylinder.scattering_constant, cylinder.energy_loss, factor, particle.mass, rng)
                arc -= partial_arc
        h, bending = step_through_field(field, h, bending, arc)
        if layer != NO_LAYER:
            bending, visited_layers = compute_bending(field, h)[0], visited_layers | 1 << layer
            h, survives = _cross_layer(world, buffers, index, layer, h, bending, rng)
            if not survives:
                return


@kernel
def _transport_all(world: World, buffers: TransportBuffers, rng: np.random.Generator) -> None:
    """Transport the particles in `buffers`, including the secondaries that this appends, and record their hits."""
    index = 0
    while index < min(buffers.counts[0].particles, len(buffers.particles)):
        _transport_particle(world, buffers, index, rng)
        index += 1


def transport_particles(
    geometry: Geometry, primaries: ParticleArray, interaction_rate: float, rng: np.random.Generator
) -> tuple[ParticleArray, TrueHitArray]:
    """All particles, the secondaries last, and the hits that they leave."""
    by_layer = np.argsort(geometry.modules["layer"], kind="stable")
    starts = np.searchsorted(geometry.modules["layer"][by_layer], np.arange(len(geometry.layers) + 1))
    capacity = PARTICLES_PER_PRIMARY * len(primaries)
    while True:
        particles, counts = np.zeros(capacity + 1, primaries.dtype), np.array([(len(primaries), 0)], BUFFER_COUNTS)
        particles[: len(primaries)] = primaries
        hits = np.zeros(HITS_PER_PARTICLE * len(particles), TRUE_HIT)
        buffers = TransportBuffers(particles, hits, counts, np.zeros_like(by_layer))
        _transport_all(World(geometry, by_layer, starts, interaction_rate), buffers, rng)
        particle_count, hit_count = counts[0]
        if particle_count <= len(particles) and hit_count <= len(hits):
            return particles[:particle_count], hits[:hit_count]
        capacity *= 2
