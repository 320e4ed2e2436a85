# In GeV, as fitted to true tracks. kick is the scattering constant: the angle is kick / (beta p).
# resolution_factors multiply `resolution` in u and in v.
pixel_barrel: {kick: 1.42e-3, loss: 0.55e-3, resolution_factors: [0.6, 0.55]}
pixel_disc: {kick: 1.5e-3, loss: 0.3e-3, resolution_factors: [0.93, 0.62]}
strip_barrel: {kick: 1.7e-3, loss: 0.8e-3, resolution_factors: [0.85, 0.8]}
strip_disc: {kick: 2.1e-3, loss: 1.0e-3, resolution_factors: [0.82, 0.92]}
barrel_overlap_kick: 0.45e-3
disc_overlap_kick: 0.7e-3
tubes:
  - {radius: 19.0, kick: 0.65e-3, loss: 0.12e-3}  # beam pipe
  - {radius: 200.0, kick: 1.3e-3, loss: 1.0e-3}  # pixel support
lorentz_angles: [0.12, 0.12, 0.08]  # radians, in pixel, short strip and long strip barrels
resolution: 0.3  # hit error over pitch
max_path_factor: 1.0  # the challenge's simulation gave an inclined track no more material
