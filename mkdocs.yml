site_name: GeoLIP Lab
site_dir: site
strict: true
use_directory_urls: false
hooks: [docs/pages.py]
theme:
  name: material
  font: false # or each page would fetch its fonts from another host
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions: [pymdownx.superfences]
validation:
  nav: {omitted_files: warn}
  links: {anchors: warn, unrecognized_links: warn}
nav:
  - Home: README.md
  - Begin: [docs/tutorial.md, docs/glossary.md, docs/notebooks.md]
  - Train and tune:
      - docs/training.md
      - docs/sweeps.md
      - docs/autotune.md
      - docs/predictors.md
      - docs/clusters.md
      - docs/speed.md
  - Use the results:
      - docs/registry.md
      - docs/diagnosis.md
      - docs/serving.md
      - docs/exporting.md
      - docs/housekeeping.md
  - Bring data:
      - docs/files.md
      - docs/splits.md
      - docs/data.md
      - docs/text.md
      - docs/table.md
      - docs/protein.md
      - docs/pretrained.md
      - docs/own-task.md
  - Study the model:
      - docs/architecture.md
      - docs/readout.md
      - docs/anchor-attention.md
      - docs/research.md
      - docs/model.md
  - Look things up:
      - docs/configuration.md
      - docs/python.md
      - docs/measurements.md
      - docs/data/README.md
      - packages/geolip-model/README.md
      - packages/geolip-data/README.md
      - CHANGELOG.md
      - CONTRIBUTING.md
