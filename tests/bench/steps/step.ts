import "./missing";
import type * as World from "my:step/step";
import { step } from "./failures";

export const addOne: typeof World.addOne = step((n) => n + 1);
