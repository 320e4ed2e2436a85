defaults:
  - common
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

submission: ???  # a file of hit_id and track_id, the directory of a run, acts:NAME, or truth
event: ???  # its events
volumes: null  # a list of volume ids; use only their hits
model: null  # that holds the detector
residuals: false  # add each hit's residuals
root: false  # also write the tracks as a ROOT TTree

hydra:
  help:
    header: |
      Fit any tracker's tracks, and write tracks.parquet.

        pairnet fit submission=theirs.csv event=data out=fitted
        pairnet fit submission=truth event=data residuals=true
        pairnet fit submission=acts:stock event=acts_output field=uniform field.bz=2
