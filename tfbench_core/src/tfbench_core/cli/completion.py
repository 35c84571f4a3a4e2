"""`tfbench completion`"""

from __future__ import annotations

import click
from click.shell_completion import get_completion_class

# bash splits words at ":" and "=", which are part of our ids and settings.
_BASH = r"""_tfbench() {
    local line=${COMP_LINE:0:COMP_POINT} words word reply
    read -ra words <<< "$line"
    [[ $line == *' ' ]] && words+=('')
    word=${words[${#words[@]} - 1]}
    COMPREPLY=()
    while IFS= read -r reply; do
        [[ $reply == plain,* ]] || continue
        reply=${reply#plain,}
        COMPREPLY+=("${reply#"${word%"${word##*[:=]}"}"}")
    done < <(COMP_WORDS="$line" COMP_CWORD=$((${#words[@]} - 1)) \
        _TFBENCH_COMPLETE=bash_complete "$1")
}
complete -o default -F _tfbench tfbench"""


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, scenarios and settings.

    For bash, add this to ~/.bashrc: eval "$(tfbench completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(ctx.find_root().command, {}, "tfbench", "_TFBENCH_COMPLETE")
    click.echo(_BASH if shell == "bash" else script.source())
