defaults:
  - common
  - selection: default  # or gnn, or acts
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

submission: ???  # any tracker's submission file, the directory of a run, acts:NAME, or a list of those
event: ???  # its events, with truth and particles
labels: null  # one for each submission
matching: double_majority  # or lhc, or perfect: the rule by which several submissions are plotted
volumes: null  # a list of volume ids; null takes those of the run
model: null  # that holds the detector; null takes that of the run

hydra:
  help:
    header: |
      Compare tracks with the truth, and write metrics.json, matches.parquet, plots/ and report.html.

        pairnet evaluate submission=run event=data out=report
        pairnet evaluate submission=[run,acts:stock] event=acts_output selection=acts
        pairnet evaluate submission=theirs.csv event=train_1.zip selection.min_pt=0.9
