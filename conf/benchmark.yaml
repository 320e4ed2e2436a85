defaults:
  - common
  - simulation: kaggle
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

event: null  # null simulates one
presets: null  # null is [accurate, fast], or [paper] for a model that holds only 27-feature networks
model: null
device: auto
cells: true
min_pt: null  # GeV
volumes: null
repeats: 3  # timed runs, after one that warms up; 0 times that one

hydra:
  help:
    header: |
      Print the score, the time of each stage and the peak memory.

        pairnet benchmark event=data threads=2
        pairnet benchmark simulation.pileup=2000 presets=[fast] repeats=1
