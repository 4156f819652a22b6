site_name: bayes-models
use_directory_urls: false  # The built site then opens without a web server.
theme:
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_style: numpy
            # Models and tasks generate their constructors, which static analysis cannot see.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_bases: false
            members_order: source
            separate_signature: true
            filters: ["!^_"]
nav:
  - index.md
  - tutorial.md
  - coming-from.md
  - papers.md
  - glossary.md
  - Data:
      - data.md
      - ambiguous-data.md
      - editing-data.md
      - public-data.md
  - Analysis:
      - fitting.md
      - priors.md
      - results.md
      - covariates.md
      - joint-models.md
      - comparison.md
      - strategies.md
      - robustness.md
      - evidence.md
      - new-people.md
      - extending-in-pymc.md
      - per-person-fits.md
      - reporting.md
      - command-line.md
  - Simulation:
      - simulation.md
      - studies.md
  - Tasks:
      - two-step-task.md
      - dynamic-task.md
      - bandit-task.md
      - intertemporal-task.md
      - diffusion.md
  - Models:
      - models/two-step-hybrid.md
      - models/two-step-weights.md
      - models/two-step-decay.md
      - models/stay-regression.md
      - models/hybrid.md
      - models/wsls.md
      - models/baseline.md
      - models/increasing-regression.md
      - models/delta-rule.md
      - models/hyperbolic.md
      - models/exponential.md
      - models/ddm.md
      - models/value-difference-ddm.md
      - models/bias-drift-ddm.md
      - models/scaled-difference-ddm.md
      - models/mixture.md
      - models/guessing.md
  - Extending:
      - own-models.md
      - own-tasks.md
      - contributing.md
  - Reference:
      - api.md
      - saved-fits.md
      - validation.md
      - performance.md
      - architecture.md
