# Shared by every command.
defaults:
  - field: auto
  - material: auto
  - _self_

detector: null  # trackml, odd or a detectors.csv; null takes the one that the events or the model state
out: null  # null makes a new directory under outputs/
overwrite: false  # replace what an earlier run left in `out`
threads: null  # null uses every core

hydra:
  output_subdir: null
  run: {dir: .}
  sweep: {dir: outputs/sweep, subdir: .}
  job: {chdir: false}
  help:
    template: |
      ${hydra.help.header}
      Settings, each of which can be overridden as NAME=VALUE:

      $CONFIG
