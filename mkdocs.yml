# `make docs` builds the manual and the API reference into build/docs/site.
site_name: boostcl_jax
docs_dir: build/docs/pages  # links to README.md, docs/ and examples/, so that they can refer to one another
site_dir: build/docs/site
use_directory_urls: false  # the site opens from disk, without a server
strict: true
validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  __pycache__/
  *.egg-info/
  build/
  runs/

nav:
  - Home: README.md
  - Keep a classifier:
      - docs/tutorial-classifier.md
      - docs/models.md
      - docs/data.md
      - docs/deploying.md
  - Run a benchmark:
      - docs/benchmarks.md
      - docs/configs.md
  - Choose a method:
      - docs/methods.md
      - docs/backbones.md
  - docs/results.md
  - docs/scaling.md
  - Extend the library:
      - docs/tutorial-method.md
      - An example service: examples/serve/README.md
      - An example package: examples/own_method/README.md
      - docs/architecture.md
  - Reference:
      - docs/reference/front.md
      - docs/reference/methods.md
      - docs/reference/parts.md
  - CHANGELOG.md

theme:
  name: readthedocs
  highlightjs: false  # it would come from another site

plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # the source is read and never imported, so JAX does not load
            docstring_style: auto  # Google's, and NumPy's for the estimators
            docstring_options:
              style_order: [google, numpy]
            docstring_section_style: list
            filters: public  # what `__all__` names, where a module has one
            line_length: 100
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            heading_level: 3
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
