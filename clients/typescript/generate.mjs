// generate.mjs DOCUMENT: prints the types of an OpenAPI document, in which a 64-bit integer may be a bigint.

import { pathToFileURL } from "node:url";
import openapiTS, { astToString, NULL, NUMBER, tsUnion } from "openapi-typescript";
import ts from "typescript";

const BIGINT = ts.factory.createKeywordTypeNode(ts.SyntaxKind.BigIntKeyword);

function transform(schema) {
  if (schema.format !== "int64") {
    return undefined;
  }
  const isNullable = [schema.type].flat().includes("null");
  return tsUnion(isNullable ? [NUMBER, BIGINT, NULL] : [NUMBER, BIGINT]);
}

const types = await openapiTS(pathToFileURL(process.argv[2]), { transform });
process.stdout.write(astToString(types));
