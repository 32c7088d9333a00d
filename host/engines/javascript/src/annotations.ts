// Turns TypeScript's types into a flow's. Whatever has no counterpart is `json`.

import type { Node, TSTypeElement } from "@babel/types";
import type { Names } from "./names";
import type { Type } from "./values";

const KEYWORDS: Record<string, Type> = {
  TSStringKeyword: "string",
  TSNumberKeyword: "f64",
  TSBigIntKeyword: "s64",
  TSBooleanKeyword: "bool",
  TSVoidKeyword: "unit",
  TSUndefinedKeyword: "unit",
  TSNullKeyword: "unit",
  TSNeverKeyword: "unit",
};
const LITERALS: Record<string, Type> = { NumericLiteral: "f64", BooleanLiteral: "bool", BigIntLiteral: "s64" };
/** What `stepbox` exports. */
const NUMBERS = /^([us](8|16|32|64)|f32|f64)$/;

const fieldsOf = (type: Type) => (typeof type === "object" && "record" in type ? type.record : undefined);
const casesOf = (type: Type) => (typeof type === "object" && "enum" in type ? type.enum : undefined);
const listOf = (item: Type): Type => (item === "u8" ? "json" : { list: item });

/** The fields of all. One to which they give different types is `json`. */
function merge(parts: Type[]): Type {
  const fields = new Map<string, Type>();
  for (const [name, type] of parts.flatMap((part) => fieldsOf(part) ?? [])) {
    const agrees = JSON.stringify(fields.get(name) ?? type) === JSON.stringify(type);
    fields.set(name, agrees ? type : { optional: "json" });
  }
  return parts.every(fieldsOf) ? { record: [...fields] } : "json";
}

export class Annotations {
  /** The declarations that are being read. A type that contains itself is `json` there. */
  readonly #open = new Set<Node>();
  /** Those of the generic declaration that is being read. */
  #typeArguments = new Map<string, Type>();

  constructor(readonly names: Names) {}

  read(file: string, node?: Node | null): Type {
    switch (node?.type) {
      case "TSTypeAnnotation":
      case "TSParenthesizedType":
        return this.read(file, node.typeAnnotation);
      case "TSTypeOperator":
        return node.operator === "readonly" ? this.read(file, node.typeAnnotation) : "json";
      case "TSNamedTupleMember":
        return this.read(file, node.elementType);
      case "TSArrayType":
        return listOf(this.read(file, node.elementType));
      case "TSTupleType": {
        const varies = node.elementTypes.some((item) => /Rest|Optional/.test(item.type) || ("optional" in item && item.optional));
        return varies ? "json" : { tuple: node.elementTypes.map((item) => this.read(file, item)) };
      }
      case "TSLiteralType":
        return node.literal.type === "StringLiteral" ? { enum: [node.literal.value] } : (LITERALS[node.literal.type] ?? "json");
      case "TSTypeLiteral":
        return this.#record(file, node.members);
      case "TSUnionType":
        return this.#union(file, node.types);
      case "TSIntersectionType":
        return merge(node.types.map((part) => this.read(file, part)));
      case "TSTypeReference":
        return this.#named(file, node.typeName, node.typeParameters?.params);
      default:
        return KEYWORDS[node?.type ?? ""] ?? "json";
    }
  }

  #record(file: string, members: TSTypeElement[]): Type {
    const record: [string, Type][] = [];
    for (const member of members) {
      if (member.type !== "TSPropertySignature" || member.computed) return "json";
      const { key } = member;
      const name = key.type === "Identifier" ? key.name : String((key as { value?: unknown }).value);
      const type = this.read(file, member.typeAnnotation);
      record.push([name, member.optional ? { optional: type } : type]);
    }
    return record.length > 0 ? { record } : "json";
  }

  #union(file: string, members: Node[]): Type {
    const types = members.map((member) => this.read(file, member)).filter((type) => type !== "unit");
    let common: Type = new Set(types.map((type) => JSON.stringify(type))).size === 1 ? types[0] : "json";
    if (types.length > 0 && types.every(casesOf)) common = { enum: [...new Set(types.flatMap((type) => casesOf(type) ?? []))] };
    if (types.length === members.length) return common;
    return members.some((member) => member.type === "TSNullKeyword") ? { option: common } : { optional: common };
  }

  #named(file: string, reference: Node, args: Node[] = []): Type {
    if (reference.type !== "Identifier") return "json";
    const given = this.#typeArguments.get(reference.name);
    if (given) return given;
    const imported = this.names.importOf(file, reference.name);
    if (imported?.specifier === "stepbox") return NUMBERS.test(imported.name) ? imported.name : "json";
    const declared = this.names.local(file, reference.name, "type");
    const types = args.map((argument) => this.read(file, argument));
    if (!declared) return imported ? "json" : this.#builtIn(reference.name, types[0] ?? "json", types[1] ?? "json");
    if (this.#open.has(declared.node)) return "json";
    this.#open.add(declared.node);
    const outer = this.#typeArguments;
    const { typeParameters } = declared.node as { typeParameters?: { params: { name: string }[] } };
    this.#typeArguments = new Map(typeParameters?.params.map(({ name }, position) => [name, types[position] ?? "json"]));
    const type = this.#declared(declared.file, declared.node);
    this.#typeArguments = outer;
    this.#open.delete(declared.node);
    return type;
  }

  #builtIn(name: string, argument: Type, second: Type): Type {
    const fields = fieldsOf(argument);
    const keys = casesOf(second);
    switch (name) {
      case "Array":
      case "ReadonlyArray":
        return listOf(argument);
      case "Promise":
      case "Readonly":
        return argument;
      case "Set":
      case "ReadonlySet":
        return argument === "u8" ? "json" : { set: argument };
      case "Map":
      case "ReadonlyMap":
        return { map: second };
      case "Record":
        return { dictionary: second };
      case "Partial":
        return fields ? { record: fields.map(([field, type]) => [field, { optional: type }]) } : argument;
      case "Pick":
      case "Omit":
        return fields && keys ? { record: fields.filter(([field]) => keys.includes(field) === (name === "Pick")) } : "json";
      case "Uint8Array":
        return "bytes";
      case "Blob":
        return "blob";
      case "Date":
        return "date";
      default:
        return "json";
    }
  }

  #declared(file: string, node: Node): Type {
    switch (node.type) {
      case "TSTypeAliasDeclaration":
        return this.read(file, node.typeAnnotation);
      case "TSInterfaceDeclaration": {
        const parents = (node.extends ?? []).map((parent) => this.#named(file, parent.expression, parent.typeParameters?.params));
        const hasOwnFields = node.body.body.length > 0 || parents.length === 0;
        return merge(hasOwnFields ? [...parents, this.#record(file, node.body.body)] : parents);
      }
      case "TSEnumDeclaration": {
        const values = node.members.map(({ initializer }) => (initializer?.type === "StringLiteral" ? initializer.value : undefined));
        return values.every((value) => value !== undefined) ? { enum: values } : "json";
      }
      default:
        return "json";
    }
  }
}
