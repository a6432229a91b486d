site_name: ensemblegpu
site_description: Solve one differential equation a million times, on a GPU or the CPU's SIMD lanes

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Start:
      - Getting started: getting-started.md
      - Coming from other solvers: coming-from.md
      - Examples: examples.md
  - Solve:
      - Problems and sweeps: sweeps.md
      - What a model may contain: models.md
      - Solving: solving.md
      - Choosing a method: methods.md
      - Results and plots: results.md
      - Switches and narrow features: switches.md
      - Events: events.md
      - Summaries: summaries.md
      - Studies with real data: studies.md
      - Steady states and roots: steady-states.md
      - Tables and measured data: tables.md
      - Stochastic equations: sde.md
      - Jump processes: jumps.md
      - Delay equations: delays.md
      - SBML models: sbml.md
  - Differentiate:
      - Sensitivities: sensitivities.md
      - Gradients: gradients.md
      - PyTorch and JAX: frameworks.md
      - Fused elementwise functions: elementwise.md
  - Run:
      - Backends and devices: backends.md
      - Past memory and past one machine: scale.md
      - Performance: performance.md
      - Command line: command-line.md
  - Look up:
      - API reference: reference.md
      - Glossary: glossary.md
      - Limits: limits.md
  - Develop:
      - Architecture: architecture.md
      - Adding a method: adding-a-method.md

# With --strict, a page that is not in the nav or a link to no heading fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
