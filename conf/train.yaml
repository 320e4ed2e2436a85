defaults:
  - common
  - model: paper
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

seed: 0
init: null  # a model or checkpoint to fine-tune, or default for the shipped one; null starts from random weights
data:
  path: null  # events with truth and particles (a prefix, file, directory, zip or glob); null simulates them
  events: ${model.events}  # at most this many are used; null for all
  validation: 1  # of them, held out for the logged metrics
  simulated: null  # events to simulate as well; null is none with a path, and `events` without
  file_fraction: null  # of the events drawn for the 27-feature networks, from files; null draws all events alike
  phases: [kaggle, codalab]  # that simulated events take turns among
  synthetic_cells: true  # give cells to events that lack them, from the momenta in their truth
  depth_spread: ${model.depth_spread}  # log-normal, of the sensor depth in simulated cells
trainer:  # options of Lightning's Trainer; add others as +trainer.NAME=VALUE
  max_steps: ${model.steps}
  accelerator: ${model.accelerator}
  devices: 1
  num_nodes: 1

hydra:
  help:
    header: |
      Train a model that `pairnet reconstruct model=OUT` loads.

        pairnet train out=full_size
        pairnet train data.path='train_*.zip' out=big trainer.devices=4 trainer.max_steps=500000
        pairnet train model=narrow init=default data.path=my_events out=tuned
        pairnet train --multirun model=narrow model.optimiser.lr=0.001,0.003 out=sweep
        pairnet train model=compact data.path=train_1.zip out=my_model trainer.max_steps=20000
