// Reads the parameters and results of the functions that a script exports.

import type { Function as FunctionNode, Node } from "@babel/types";
import { Annotations } from "./annotations";
import { type Declared, Names } from "./names";
import type { Sources } from "./sources";
import type { Type } from "./values";

export interface Signature {
  /** By their names in the script. */
  params: [string, Type][];
  /** Whether the parameters are the fields of its one argument. */
  takesObject: boolean;
  output: Type;
}

const optional = (type: Type): Type => ({ optional: type });

class Reader {
  readonly names: Names;
  readonly annotations: Annotations;

  constructor(sources: Sources) {
    this.names = new Names(sources);
    this.annotations = new Annotations(this.names);
  }

  /** The signature, or why there is none. */
  signature({ file, node }: Declared): Signature | string {
    switch (node.type) {
      case "TSAsExpression":
      case "TSSatisfiesExpression":
        return this.signature({ file, node: node.expression });
      case "FunctionDeclaration":
      case "FunctionExpression":
      case "ArrowFunctionExpression":
        return node.generator ? "it is a generator; return a list" : this.#ofFunction(file, node);
      default:
        return "its parameters cannot be read off its declaration; export a plain function that calls it";
    }
  }

  #ofFunction(file: string, node: FunctionNode): Signature | string {
    const output = this.annotations.read(file, node.returnType);
    const params: [string, Type][] = [];
    for (const param of node.params) {
      const target = param.type === "AssignmentPattern" ? param.left : param;
      if (target.type === "ObjectPattern" && node.params.length === 1) {
        return { params: this.#fields(file, target), takesObject: true, output };
      }
      if (target.type !== "Identifier") return "each of its parameters needs a name, unless it takes just one object";
      const inferred = param.type === "AssignmentPattern" && !target.typeAnnotation;
      const type = inferred ? typeOfDefault(param.right) : this.annotations.read(file, target.typeAnnotation);
      params.push([target.name, target !== param || target.optional ? optional(type) : type]);
    }
    return { params, takesObject: false, output };
  }

  #fields(file: string, pattern: Node & { type: "ObjectPattern" }): [string, Type][] {
    const declared = this.annotations.read(file, pattern.typeAnnotation);
    const fields = new Map(typeof declared === "object" && "record" in declared ? declared.record : []);
    for (const property of pattern.properties) {
      if (property.type !== "ObjectProperty" || property.key.type !== "Identifier") continue;
      const type = fields.get(property.key.name) ?? "json";
      fields.set(property.key.name, property.value.type === "AssignmentPattern" ? optional(type) : type);
    }
    return [...fields];
  }
}

function typeOfDefault(value: Node): Type {
  const types: Record<string, Type> = { StringLiteral: "string", NumericLiteral: "f64", BooleanLiteral: "bool", BigIntLiteral: "s64" };
  return types[value.type] ?? "json";
}

/** The names that `file` may export, also through `export *`. */
function exportedNames(sources: Sources, file: string, seen: Set<string>): string[] {
  if (seen.has(file)) return [];
  seen.add(file);
  return sources.statements(file).flatMap((statement): string[] => {
    if (statement.type === "ExportDefaultDeclaration") return ["default"];
    if (statement.type === "ExportAllDeclaration") {
      return exportedNames(sources, sources.resolve(file, statement.source.value) ?? file, seen);
    }
    if (statement.type !== "ExportNamedDeclaration") return [];
    const { declaration, specifiers } = statement;
    const declarators = declaration?.type === "VariableDeclaration" ? declaration.declarations : [declaration];
    const ids = [...declarators.map((node) => (node && "id" in node ? node.id : undefined)), ...specifiers.map(({ exported }) => exported)];
    return ids.flatMap((id) => (id?.type === "Identifier" ? [id.name] : []));
  });
}

/** By the name of each export. */
export function readSignatures(sources: Sources, entry: string): [string, Signature | string][] {
  const reader = new Reader(sources);
  return exportedNames(sources, entry, new Set()).flatMap((name) => {
    const declared = reader.names.exported(entry, name, "value");
    return declared ? [[name, reader.signature(declared)]] : [];
  });
}
