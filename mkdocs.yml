site_name: sbb_lens
site_description: Measure the expressed and latent bias of a language model.
use_directory_urls: false  # links also work in a site that is opened from disk

# The site loads nothing from other hosts. Web fonts, repo_url, Mermaid and the offline plugin would all do so.
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [assets/site.css]

hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  /templates/
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Overview: index.md
  - Guide:
      - getting-started.md
      - reports.md
      - suites.md
      - runs.md
      - probes.md
      - engine.md
      - own-study.md
      - papers.md
  - Methods:
      - silenced.md
      - competence.md
      - task-formats.md
      - statistics.md
      - calibration.md
      - speed.md
      - intended-use.md
  - Reference:
      - api.md
      - reference/models.md
      - reference/interventions.md
      - reference/probes.md
      - reference/audits.md
      - reference/studies.md
      - reference/report.md
      - reference/suites.md
      - reference/metrics.md
      - reference/plots.md
      - reference/cli.md
  - Development:
      - architecture.md
