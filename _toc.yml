format: jb-book
root: book/index
parts:
  - caption: Start
    chapters:
      - file: book/start/influence
  - caption: Control
    chapters:
      - file: book/control/identification
      - file: book/control/lqr
      - file: book/control/audit
  - caption: Attribution in RL
    chapters:
      - file: book/rl/ppo
      - file: book/rl/replay
      - file: book/rl/local-tracin
      - file: book/rl/tracin
      - file: book/rl/sgdi
      - file: book/rl/clip
      - file: book/rl/recollection
  - caption: Selecting data
    chapters:
      - file: book/selection/lif
      - file: book/selection/varying
      - file: book/selection/better
  - caption: Practice
    chapters:
      - file: book/practice/own-agent
      - file: book/practice/instructors
  - caption: Reference
    chapters:
      - file: book/reference/guide
      - file: book/reference/running
      - file: book/reference/ppo
      - file: book/reference/sb3
      - file: book/reference/explain
      - file: book/reference/training
      - file: book/reference/logs
      - file: book/reference/audit-rules
      - file: book/reference/cli
      - file: book/reference/api
      - file: book/reference/api-control
      - file: book/reference/api-tools
      - file: book/reference/glossary
      - file: book/reference/notation
      - file: book/reference/results-rl
      - file: book/reference/results-clip
      - file: book/reference/results-explain
      - file: book/reference/results-selection
      - file: book/reference/results-control
      - file: book/reference/speed
      - file: book/reference/bibliography
