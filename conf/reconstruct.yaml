defaults:
  - common
  - preset: accurate  # or paper, for a model that holds only 27-feature networks
  - simulation: kaggle
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

event: null  # a prefix, one of an event's files, a directory, a zip or a glob; null simulates one event
model: null  # a directory that training wrote; null is the shipped model
ensemble: []  # more models, whose 27-feature networks are averaged with that one's
device: auto  # where preset=paper scores pairs: cpu, cuda, cuda:N, or auto for a GPU if there is one
cells: true  # false ignores cells files
min_pt: null  # GeV; find only the tracks above it, which is faster
volumes: null  # a list of volume ids; use only their hits
residuals: false  # add each hit's residuals to the fitted tracks
root: false  # also write the fitted tracks as a ROOT TTree
pairs: false  # also write the scored pairs to pairs.parquet
workers: null  # run on a local Dask cluster of this many processes
scheduler: null  # or on the Dask cluster at this address

hydra:
  help:
    header: |
      Find the tracks of TrackML, ACTS or ColliderML events, and write submission.csv and tracks.parquet.

        pairnet reconstruct event=data/event000001000 out=run
        pairnet reconstruct event=train_1.zip preset=fast threads=2 model=my_model
        pairnet reconstruct event=acts_output field=uniform field.bz=2 min_pt=1
        pairnet reconstruct event=data preset=paper pairs=true
        pairnet reconstruct event=train_1.zip scheduler=tcp://head:8786 root=true

      The presets are accurate, fast, paper and dbscan.
