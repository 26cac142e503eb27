name: landfall
description: Diff or deploy through a landfall server with an OIDC token, and comment the diff on the pull request

inputs:
  url:
    description: The server's address
    required: true
  command:
    description: '`diff` or `deploy`'
    default: diff
  arguments:
    description: The client's flags, one on each line, such as `--namespace=shop`. No shell reads them.
    required: true
  audience:
    description: The audience of the OIDC token, as in the server's callers
    default: landfall
  comment:
    description: Whether a diff is posted to the pull request
    default: 'true'
  comment-key:
    description: Runs with the same key update the same comment
    default: ${{ github.workflow }} ${{ github.job }} ${{ strategy.job-index }} ${{ github.action }}
  github-token:
    description: The token that comments, which must be the workflow's or a GitHub App's
    default: ${{ github.token }}
  version:
    description: The version of the client. It is downloaded, unless the `landfall` on PATH has that version.
    default: 0.3.0

outputs:
  changed:
    description: For a diff, `true` if it found differences and `false` if not
    value: ${{ steps.client.outputs.changed }}

runs:
  using: composite
  steps:
    - name: Get the client
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
      env:
        VERSION: ${{ inputs.version }}
        REPOSITORY: ${{ github.action_repository }}

    - name: Run the client
      id: client
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/run.sh"
      env:
        LANDFALL_URL: ${{ inputs.url }}
        COMMAND: ${{ inputs.command }}
        ARGUMENTS: ${{ inputs.arguments }}
        AUDIENCE: ${{ inputs.audience }}
        COMMENT: ${{ inputs.comment }}
        COMMENT_KEY: ${{ inputs.comment-key }}
        COMMENT_TOKEN: ${{ inputs.github-token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
