site_name: Relive
site_description: An experience-replay engine for PyTorch
strict: true
use_directory_urls: false  # so that the pages open from disk

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing is fetched from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [css/wide.css]

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            line_length: 80

nav:
  - index.md
  - installing.md
  - Guides:
      - guides/control.md
      - guides/robots.md
      - guides/language-models.md
      - guides/gpu.md
      - migrating.md
      - examples.md
  - Storing and sampling:
      - buffers.md
      - trajectories.md
      - fields.md
      - mixing.md
      - datasets.md
      - exporting.md
      - rollouts.md
      - checkpoints.md
      - inspecting.md
  - Scaling up:
      - accelerators.md
      - processes.md
      - ray.md
      - cluster.md
  - Training:
      - training.md
      - algorithms.md
      - trainer.md
  - API reference:
      - reference/buffers.md
      - reference/storages.md
      - reference/samplers.md
      - reference/trajectories.md
      - reference/datasets.md
      - reference/checkpoints.md
      - reference/rollouts.md
      - reference/ray.md
      - reference/training.md
      - reference/losses.md
  - About:
      - benchmarks.md
      - limits.md
      - extending.md
      - architecture.md
