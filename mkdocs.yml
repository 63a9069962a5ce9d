# `make docs` builds the manual as a searchable site. docs/hooks.py takes the navigation from docs/index.md.
site_name: torchkiln
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would load from another site
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
