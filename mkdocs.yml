site_name: pyrotensor
site_dir: build/site
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
plugins:
  - search
  - mkdocs-jupyter:
      execute: true
      allow_errors: false
      include: ["course/*.py"]
      cache: false
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            inherited_members: false
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - start.md
  - Guides:
      - guides/choosing.md
      - guides/ratings.md
      - guides/laboratory.md
      - guides/forecasts.md
      - guides/filling.md
      - guides/totals.md
      - guides/counterfactuals.md
      - guides/counts.md
      - guides/streams.md
      - guides/parts.md
  - Course:
      - course/index.md
      - course/1_from_matrices_to_tensors.py
      - course/2_five_ways_to_a_posterior.py
      - course/3_a_handler_from_scratch.py
      - course/4_streams_and_sparsity.py
      - course/5_processes_as_filters.py
      - course/6_exploring_and_exploiting.py
      - course/7_counts_and_densities.py
      - course/8_your_own_parts.py
      - course/9_a_study_on_real_data.py
  - Reference:
      - reference/data.md
      - reference/models.md
      - reference/time.md
      - reference/inference.md
      - reference/questions.md
      - reference/posterior.md
      - reference/pyro.md
      - reference/handlers.md
      - reference/large.md
      - reference/cli.md
      - reference/format.md
      - reference/api.md
      - reference/glossary.md
      - support.md
      - results.md
      - speed.md
      - architecture.md
      - constants.md
