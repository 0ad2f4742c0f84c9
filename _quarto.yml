project:
  type: website

format:
  html:
    theme: default
    toc: true
    html-math-method: mathml

website:
  search: true
  sidebar:
    style: docked
    contents:
      - index.ipynb
      - section: Guides
        contents: guides/*
      - section: Core
        contents: core/*
      - section: Text
        contents: text/*
      - section: Images
        contents: vision/*
      - section: Showing results
        contents: show/*
      - section: Both halves
        contents: api/*
      - section: Experiments
        contents: experiments/*
      - 90_cli.ipynb

metadata-files: [nbdev.yml]
