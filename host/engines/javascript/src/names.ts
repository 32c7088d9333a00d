// Finds the declaration behind a name, through imports and exports among a script's own files.

import type { Identifier, Node, Statement, StringLiteral } from "@babel/types";
import type { Sources } from "./sources";

export interface Declared {
  file: string;
  node: Node;
}

/** A type and a value may have the same name. */
type Space = "type" | "value";

const nameOf = (node: Identifier | StringLiteral): string => (node.type === "Identifier" ? node.name : node.value);

function declarations(statement: Statement, space: Space): [string, Node][] {
  const isExport = statement.type === "ExportNamedDeclaration" || statement.type === "ExportDefaultDeclaration";
  const node = isExport ? statement.declaration : statement;
  switch (node?.type) {
    case "TSTypeAliasDeclaration":
    case "TSInterfaceDeclaration":
    case "TSEnumDeclaration":
      return space === "type" ? [[node.id.name, node]] : [];
    case "FunctionDeclaration":
    case "ClassDeclaration":
      return space === "value" && node.id ? [[node.id.name, node]] : [];
    case "VariableDeclaration":
      if (space === "type") return [];
      return node.declarations.flatMap(({ id, init }) => (id.type === "Identifier" && init ? [[id.name, init] as [string, Node]] : []));
    default:
      return [];
  }
}

export class Names {
  /** The searches under way, since files may export each other in a circle. */
  readonly #searching = new Set<string>();

  constructor(readonly sources: Sources) {}

  /** The module that `name` is imported from in `file`, and its name there. */
  importOf(file: string, name: string): { specifier: string; name: string } | undefined {
    for (const statement of this.sources.statements(file)) {
      if (statement.type !== "ImportDeclaration") continue;
      const binding = statement.specifiers.find(({ local }) => local.name === name);
      if (!binding || binding.type === "ImportNamespaceSpecifier") continue;
      return { specifier: statement.source.value, name: binding.type === "ImportSpecifier" ? nameOf(binding.imported) : "default" };
    }
    return undefined;
  }

  local(file: string, name: string, space: Space): Declared | undefined {
    const all = this.sources.statements(file).flatMap((statement) => declarations(statement, space));
    const found = all.filter(([declared]) => declared === name);
    // TypeScript merges interfaces of one name, and one of them alone would lack fields.
    if (found.length > 0) return found.length === 1 ? { file, node: found[0][1] } : undefined;
    const imported = this.importOf(file, name);
    return imported && this.#from(file, imported.specifier, imported.name, space);
  }

  exported(file: string, name: string, space: Space): Declared | undefined {
    const found = this.sources.statements(file).map((statement) => this.#exportedBy(statement, file, name, space));
    const passedOn = (statement: Statement) =>
      statement.type === "ExportAllDeclaration" ? this.#from(file, statement.source.value, name, space) : undefined;
    return found.find(Boolean) ?? this.sources.statements(file).map(passedOn).find(Boolean);
  }

  #exportedBy(statement: Statement, file: string, name: string, space: Space): Declared | undefined {
    if (statement.type === "ExportDefaultDeclaration" && name === "default") {
      const node = statement.declaration;
      return node.type === "Identifier" ? this.local(file, node.name, space) : { file, node };
    }
    if (statement.type !== "ExportNamedDeclaration") return undefined;
    if (declarations(statement, space).some(([declared]) => declared === name)) return this.local(file, name, space);
    const binding = statement.specifiers.find(({ exported }) => nameOf(exported) === name);
    if (binding?.type !== "ExportSpecifier") return undefined;
    const original = nameOf(binding.local);
    return statement.source ? this.#from(file, statement.source.value, original, space) : this.local(file, original, space);
  }

  #from(importer: string, specifier: string, name: string, space: Space): Declared | undefined {
    const file = this.sources.resolve(importer, specifier);
    const search = `${file} ${name}`;
    if (!file || this.#searching.has(search)) return undefined;
    this.#searching.add(search);
    const found = this.exported(file, name, space);
    this.#searching.delete(search);
    return found;
  }
}
