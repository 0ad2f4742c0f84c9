project:
  output-dir: _docs

website:
  title: "xcl"
  site-url: "/"
  description: "Explainable continual learning: learn task after task, and explain every step"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
