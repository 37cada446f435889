# The root of the bundled zoo.
default_target: cpu
default_cases: [resnet50]

# Beside the other output, since an installed zoo's own folder may be read-only.
data_dir: $(outdir)/data
