"""Make edits in a Python file, and keep the rest of its formatting and all of its comments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import libcst as cst
from libcst import matchers
from libcst.metadata import PositionProvider

from tfbench_core.experiments.tune.edits import (
    TF,
    Append,
    Edit,
    Move,
    Prelude,
    SetArgument,
    SetAttribute,
    Trace,
)


def keeps_unchanged(source: bytes) -> bool:
    """Whether the file comes out byte for byte as it is, if no edit is made."""
    try:
        return cst.parse_module(source).bytes == source
    except cst.ParserSyntaxError:
        return False


def apply(source: bytes, edits: Sequence[Edit]) -> bytes:
    """The sites of all edits are those of `source`."""
    wrapper = cst.MetadataWrapper(cst.parse_module(source))
    module = wrapper.visit(editor := _Editor(wrapper.module, edits))
    lines = [line for edit in edits if isinstance(edit, Prelude) for line in edit.lines]
    return _with_prelude(module, lines, editor.tf, needs_tf=editor.uses_tf).bytes


def _name_for_tensorflow(module: cst.Module) -> str:
    for index in _imports_of(module, "tensorflow"):
        for alias in matchers.findall(module.body[index], matchers.ImportAlias()):
            assert isinstance(alias, cst.ImportAlias)
            if alias.evaluated_name == "tensorflow":
                return alias.evaluated_alias or "tensorflow"
    return "tf"


def _imports_of(module: cst.Module, name: str) -> list[int]:
    """Return the indexes of the statements at the top level that say `import name`."""
    alias = matchers.ImportAlias(name=matchers.Name(name))
    plain = matchers.Import(names=[matchers.ZeroOrMore(), alias, matchers.ZeroOrMore()])
    line = matchers.SimpleStatementLine([matchers.ZeroOrMore(), plain, matchers.ZeroOrMore()])
    return [index for index, each in enumerate(module.body) if matchers.matches(each, line)]


def _with_prelude(module: cst.Module, lines: list[str], tf: str, *, needs_tf: bool) -> cst.Module:
    def statements(text: Sequence[str]) -> Sequence[Any]:
        return cst.parse_module("\n".join([*text, ""])).body if text else ()

    late = [tf + line.removeprefix("tf") for line in lines if line.startswith("tf.")]
    early = [line for line in lines if not line.startswith("tf.")]
    docstring = matchers.Expr(matchers.SimpleString() | matchers.ConcatenatedString())
    future = matchers.ImportFrom(module=matchers.Name("__future__"))
    imports = matchers.SimpleStatementLine([matchers.Import() | matchers.ImportFrom()])
    body = list(module.body)
    top = next(
        index
        for index, each in enumerate(body)
        if not matchers.matches(each, matchers.SimpleStatementLine([docstring | future]))
    )
    if own := _imports_of(module, "tensorflow"):
        body[own[0] + 1 : own[0] + 1] = statements(late)
    elif needs_tf or late:
        # After the import of a framework, since the lines before that may set its variables.
        framework = matchers.Name(matchers.MatchRegex("tensorflow|(tf_)?keras"))
        found = (
            i + 1
            for i, each in enumerate(body)
            if matchers.matches(each, imports) and matchers.findall(each, framework)
        )
        at = next(found, top)
        body[at:at] = statements(["import tensorflow as tf", *late])
    needed = [f"import {name}" for name in ("ctypes", "os", "sys") if f"{name}." in "".join(early)]
    if added := list(statements([*needed, *early])):
        # The blank lines and comments that led the first statement lead the new ones.
        added[0] = added[0].with_changes(leading_lines=body[top].leading_lines)
        body[top : top + 1] = [*added, body[top].with_changes(leading_lines=[cst.EmptyLine()])]
    return module.with_changes(body=body)


class _Editor(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, module: cst.Module, edits: Sequence[Edit]) -> None:
        self.tf, self.uses_tf = _name_for_tensorflow(module), False
        self._module, self._edits = module, edits
        self._lines = module.code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self._calls: dict[tuple[int, int], cst.Call] = {}
        self._line_ends: dict[tuple[int, int], cst.ParenthesizedWhitespace] = {}
        """The line break after each call that ends a line within a chain."""
        self._last_line_end = cst.TrailingWhitespace()
        self._ending_before: dict[cst.Attribute, cst.TrailingWhitespace] = {}
        self._comments: list[cst.Comment] = []
        """Those of moved links that have no line of their own now. They go above the statement."""
        self._lines_before: list[cst.BaseStatement] = []
        self._new_functions: dict[int, cst.FunctionDef] = {}
        self._traces = {
            (edit.step.first_line, edit.step.last_line, edit.step.is_function): edit
            for edit in edits
            if isinstance(edit, Trace)
        }

    def visit_Module(self, node: cst.Module) -> None:
        for call in matchers.findall(node, matchers.Call()):
            assert isinstance(call, cst.Call)
            self._calls[self._end(call)] = call
            if call.rpar and isinstance(
                last := call.rpar[0].whitespace_before, cst.ParenthesizedWhitespace
            ):
                self._line_ends[self._end(call)] = last
        for link in matchers.findall(node, matchers.Attribute(matchers.Call(rpar=[]))):
            assert isinstance(link, cst.Attribute) and isinstance(link.value, cst.Call)
            if isinstance(gap := link.dot.whitespace_before, cst.ParenthesizedWhitespace):
                self._line_ends[self._end(link.value)] = gap

    def _end(self, call: cst.Call) -> tuple[int, int]:
        end = self.get_metadata(PositionProvider, call).end
        return end.line, len(self._lines[end.line - 1][: end.column].encode())

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        position = self.get_metadata(PositionProvider, node)
        return position.start.line, position.end.line

    def _code(self, text: str) -> str:
        self.uses_tf |= TF in text
        return text.replace(TF, self.tf)

    def _at(self, kind: Any, end: tuple[int, int], field: str = "site") -> list[Any]:
        sites = ((e, getattr(e, field)) for e in self._edits if isinstance(e, kind))
        return [edit for edit, site in sites if (site.line, site.column) == end]

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
        end = self._end(original_node)
        for edit in self._at(SetAttribute, end):
            owner = self._module.code_for_node(updated_node.args[0].value)
            self._lines_before.append(cst.parse_statement(f"{owner}.{edit.name} = {edit.code}"))
        bare, closing = updated_node.with_changes(lpar=(), rpar=()), list(updated_node.rpar)
        if self._at(Move, end):
            assert isinstance(bare.func, cst.Attribute)
            gap = _gap_before(bare)
            found, ending = bare.func.value, gap.first_line if gap else cst.TrailingWhitespace()
        else:
            next_line = None if closing else self._line_ends.get(end)
            gap = _gap_before(bare) or next_line
            found, ending = self._with_appended(self._with_arguments(bare, end), end, gap)
        if closing and isinstance(
            last := closing[0].whitespace_before, cst.ParenthesizedWhitespace
        ):
            closing[0] = cst.RightParen(last.with_changes(first_line=ending))
        elif closing or end not in self._line_ends:
            self._comments += filter(None, [ending.comment])
        self._last_line_end = ending
        return found.with_changes(
            lpar=[*updated_node.lpar, *found.lpar], rpar=[*found.rpar, *closing]
        )

    def visit_Attribute_dot(self, node: cst.Attribute) -> None:
        self._ending_before[node] = self._last_line_end

    def leave_Attribute(
        self, original_node: cst.Attribute, updated_node: cst.Attribute
    ) -> cst.Attribute:
        """In a chain, the comment at the end of a link's line belongs to the next link's dot."""
        gap, value = updated_node.dot.whitespace_before, original_node.value
        if not (isinstance(value, cst.Call) and isinstance(gap, cst.ParenthesizedWhitespace)):
            return updated_node
        gap = gap if value.rpar else gap.with_changes(first_line=self._ending_before[original_node])
        return updated_node.with_changes(dot=updated_node.dot.with_changes(whitespace_before=gap))

    def _with_appended(
        self, call: cst.Call, end: tuple[int, int], gap: cst.ParenthesizedWhitespace | None
    ) -> tuple[cst.Call, cst.TrailingWhitespace]:
        """Return the call with its new links, and how the last one's line ends.

        With a `gap`, each link gets a line of its own.
        """
        ending = (
            self._line_ends[end].first_line if end in self._line_ends else cst.TrailingWhitespace()
        )
        for edit in sorted(
            [*self._at(Append, end), *self._at(Move, end, "after")], key=lambda edit: edit.rank
        ):
            if isinstance(edit, Append):
                link: Any = cst.parse_expression(f"_.{self._code(edit.code)}")
            else:
                moved = edit.site.line, edit.site.column
                link = self._with_arguments(self._calls[moved], moved)
            above = own.empty_lines if (own := _gap_before(link)) else ()
            if gap:
                dot = cst.Dot(gap.with_changes(first_line=ending, empty_lines=above))
            else:
                dot = cst.Dot()
                self._comments += filter(None, [ending.comment, *(line.comment for line in above)])
            call = link.with_changes(
                func=link.func.with_changes(value=call, dot=dot), lpar=(), rpar=()
            )
            ending = cst.TrailingWhitespace()
            if isinstance(edit, Move):
                call, ending = self._with_appended(call, moved, gap)
        return call, ending

    def _with_arguments(self, call: cst.Call, end: tuple[int, int]) -> cst.Call:
        first = call.args[0].value if call.args else cst.Name("None")
        for edit in self._at(SetArgument, end):
            args = list(call.args)
            index = next(
                (
                    index
                    for index, arg in enumerate(args)
                    if (arg.keyword.value == edit.name if arg.keyword else index == edit.position)
                ),
                None,
            )
            old = self._operand(first if index is None else args[index].value)
            code = self._code(edit.code).replace("{old}", old).replace("{0}", self._operand(first))
            if index is None:
                call = _with_keyword(call, edit.name, cst.parse_expression(code))
            else:
                args[index] = args[index].with_changes(value=cst.parse_expression(code))
                call = call.with_changes(args=args)
        return call

    def _operand(self, value: cst.BaseExpression) -> str:
        code = self._module.code_for_node(value)
        is_atom = isinstance(value, cst.Name | cst.Attribute | cst.Call | cst.Subscript)
        return code if is_atom and "\n" not in code else f"({code})"

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> Any:
        above = [*updated_node.leading_lines, *(cst.EmptyLine(comment=c) for c in self._comments)]
        updated_node, self._comments = updated_node.with_changes(leading_lines=above), []
        if _assigns_to_itself(updated_node) and not _assigns_to_itself(original_node):
            comment = updated_node.trailing_whitespace.comment
            kept = [
                *updated_node.leading_lines,
                *([cst.EmptyLine(comment=comment)] if comment else ()),
            ]
            return cst.FlattenSentinel(kept)
        if not (before := self._lines_before):
            return updated_node
        self._lines_before = []
        before[0] = before[0].with_changes(leading_lines=updated_node.leading_lines)
        return cst.FlattenSentinel([*before, updated_node.with_changes(leading_lines=())])

    def _decorator(self, edit: Trace) -> cst.Decorator:
        code = f"{TF}.function(jit_compile=True)" if edit.by_xla else f"{TF}.function"
        return cst.Decorator(cst.parse_expression(self._code(code)))

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        if not (edit := self._traces.get((*self._span(original_node), True))):
            return updated_node
        decorators = list(updated_node.decorators)
        named = matchers.Name("function") | matchers.Attribute(attr=matchers.Name("function"))
        for index, each in enumerate(decorators):
            if matchers.matches(each.decorator, named | matchers.Call(named)):
                call = (
                    each.decorator
                    if isinstance(each.decorator, cst.Call)
                    else cst.Call(each.decorator)
                )
                others = [
                    a for a in call.args if not (a.keyword and a.keyword.value == "jit_compile")
                ]
                call = _with_keyword(
                    call.with_changes(args=others), "jit_compile", cst.Name("True")
                )
                decorators[index] = each.with_changes(decorator=call)
                return updated_node.with_changes(decorators=decorators)
        return updated_node.with_changes(decorators=[*decorators, self._decorator(edit)])

    def leave_IndentedBlock(
        self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock
    ) -> cst.IndentedBlock:
        """Move a step's statements into a new function, and call that in their place."""
        spans = list(map(self._span, original_node.body))
        starts, ends = ([span[side] for span in spans] for side in (0, 1))
        body: list[Any] = list(updated_node.body)
        for (first, last, is_function), edit in self._traces.items():
            if is_function or first not in starts or last not in ends or len(body) != len(spans):
                continue
            lines = slice(starts.index(first), ends.index(last) + 1)
            name, step = self._new_name(), edit.step
            call, results = f"{name}({', '.join(step.arguments)})", ", ".join(step.results)
            moved = [body[lines][0].with_changes(leading_lines=()), *body[lines][1:]]
            moved += [cst.parse_statement(f"return {results}")] if results else []
            header: Any = cst.parse_statement(f"def {call}:\n    pass")
            self._new_functions[first] = header.with_changes(
                decorators=[self._decorator(edit)], body=cst.IndentedBlock(moved)
            )
            calling = cst.parse_statement(f"{results} = {call}" if results else call)
            body[lines] = [calling.with_changes(leading_lines=body[lines][0].leading_lines)]
        return updated_node.with_changes(body=body)

    def _new_name(self) -> str:
        taken = self._module.code + " ".join(f.name.value for f in self._new_functions.values())
        names = ("train_step", "traced_step", *(f"traced_step_{n}" for n in range(2, 99)))
        return next(name for name in names if name not in taken)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        """A new function goes just before the statement at the top level that calls it."""
        found = super().on_leave(original_node, updated_node)
        if not (self._new_functions and any(original_node is each for each in self._module.body)):
            return found
        first, last = self._span(original_node)
        gap = [cst.EmptyLine(), cst.EmptyLine()]
        new = [
            function.with_changes(leading_lines=gap)
            for line, function in self._new_functions.items()
            if first <= line <= last
        ]
        if not new:
            return found
        comments = [line for line in updated_node.leading_lines if line.comment]
        return cst.FlattenSentinel([*new, updated_node.with_changes(leading_lines=gap + comments)])


def _gap_before(call: cst.Call) -> cst.ParenthesizedWhitespace | None:
    """Return the line break before a method's dot, if it has one."""
    gap = call.func.dot.whitespace_before if isinstance(call.func, cst.Attribute) else None
    return gap if isinstance(gap, cst.ParenthesizedWhitespace) else None


def _assigns_to_itself(line: cst.SimpleStatementLine) -> bool:
    only = line.body[0]
    if len(line.body) != 1 or not isinstance(only, cst.Assign):
        return False
    return len(only.targets) == 1 and only.targets[0].target.deep_equals(only.value)


def _with_keyword(call: cst.Call, name: str, value: cst.BaseExpression) -> cst.Call:
    """Add a last argument, laid out as the others are."""
    tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    new = cst.Arg(value, cst.Name(name), tight)
    if not call.args:
        return call.with_changes(args=[new])
    *others, last = call.args
    before = others[-1].comma if others else None
    gap = before.whitespace_after if isinstance(before, cst.Comma) else call.whitespace_before_args
    end = (
        last.comma.whitespace_after
        if isinstance(last.comma, cst.Comma)
        else last.whitespace_after_arg
    )
    if isinstance(gap, cst.ParenthesizedWhitespace) and (
        others or isinstance(last.comma, cst.Comma)
    ):
        # A comment at the end of the last argument's line stays there.
        ending = cst.TrailingWhitespace()
        if isinstance(end, cst.ParenthesizedWhitespace):
            ending, end = end.first_line, end.with_changes(first_line=ending)
        gap = gap.with_changes(first_line=ending, empty_lines=())
    else:
        gap = cst.SimpleWhitespace(" ")
    if isinstance(last.comma, cst.Comma):
        new = new.with_changes(comma=cst.Comma(whitespace_after=end))
    else:
        new = new.with_changes(whitespace_after_arg=end)
    value = last.value
    if isinstance(value, cst.GeneratorExp) and not value.lpar:
        value = value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    last = last.with_changes(
        value=value,
        comma=cst.Comma(whitespace_after=gap),
        whitespace_after_arg=cst.SimpleWhitespace(""),
    )
    return call.with_changes(args=[*others, last, new])
