defaults:
  - common
  - simulation: kaggle
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

events: 1
first: 0  # the first event's number
seed: 0

hydra:
  help:
    header: |
      Simulate events, and write each as TrackML's four files.

        pairnet simulate events=10 out=data
        pairnet simulate simulation=codalab simulation.pileup=50 seed=7
