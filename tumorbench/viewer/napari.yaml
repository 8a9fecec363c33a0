name: tumorbench
display_name: tumorbench
contributions:
  commands:
    - id: tumorbench.opener
      title: Delineate a scan
      python_name: tumorbench.viewer.window:Opener
  widgets:
    - command: tumorbench.opener
      display_name: Delineate a scan
